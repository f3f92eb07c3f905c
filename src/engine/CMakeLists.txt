pacenote_module(engine USES runtime flow cpu cuda onnx passes precision accuracy vision)
