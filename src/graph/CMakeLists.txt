pacenote_module(graph USES base)
