pacenote_module(cuda USES backend)
