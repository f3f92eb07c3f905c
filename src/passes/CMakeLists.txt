pacenote_module(passes USES graph reference route)
