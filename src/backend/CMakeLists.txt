pacenote_module(backend USES graph route)
