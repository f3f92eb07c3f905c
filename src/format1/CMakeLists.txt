pacenote_module(format1 USES engine)
