"""Models from ONNX's text form."""

import onnx


def save(graph, opset=18, **weights):
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : {opset}]> g {graph}')
    model.graph.initializer.extend(onnx.numpy_helper.from_array(array, name) for name, array in weights.items())
    onnx.save(model, "model.onnx")
    return "model.onnx"
