# As an application that only loads engines would link it.
pacenote_test(runtime_library LIBRARIES pacenote::runtime)
