# Through the shared library, as an application would.
pacenote_test(api LIBRARIES pacenote::pacenote  pn_onnx_schema Threads::Threads)
