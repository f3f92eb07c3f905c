# The part of the public interface that needs no builder.
pacenote_module(api_running USES runtime)
