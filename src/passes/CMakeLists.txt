pacenote_module(passes USES graph route)
