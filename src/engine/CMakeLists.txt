pacenote_module(engine USES runtime onnx passes precision accuracy vision)
