pacenote_module(precision USES graph reference route)
# Every element of every value of every calibration sample passes through here.
set_source_files_properties(statistics.cpp PROPERTIES COMPILE_OPTIONS "-O3")
