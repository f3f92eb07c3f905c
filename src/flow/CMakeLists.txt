pacenote_module(flow USES backend precision reference)
