pacenote_module(detector USES engine)
set_source_files_properties(packing.cpp PROPERTIES COMPILE_OPTIONS -O3)
