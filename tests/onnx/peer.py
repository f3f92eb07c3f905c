"""Small models, and ONNX Runtime as the judge of what they compute."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper
from runner import Range, Result, Runner, mismatch


def session_of(model: onnx.ModelProto | Path) -> onnxruntime.InferenceSession:
    """Unoptimised, because its fused 8-bit kernels round differently from the operators that they replace."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    return onnxruntime.InferenceSession(str(model) if isinstance(model, Path) else model.SerializeToString(), options)


def expected_outputs(model: onnx.ModelProto | Path, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
    session = session_of(model)
    return list(session.run(None, {port.name: value for port, value in zip(session.get_inputs(), inputs, strict=True)}))


def assert_matches(
    runner: Runner,
    model: onnx.ModelProto,
    inputs: Sequence[np.ndarray],
    atol: float = 2e-5,
    ranges: Sequence[Range] = (),
) -> Result:
    result = runner.run(model, inputs, ranges)
    assert result.outputs, f"{result.detail}\n{onnx.printer.to_text(model)[:2000]}"
    for found, wanted in zip(result.outputs, expected_outputs(model, inputs), strict=True):
        problem = mismatch(found, wanted, 1e-4, atol)
        assert not problem, f"{problem}\n{onnx.printer.to_text(model)[:2000]}"
    return result


def one_node(
    operator: str,
    fed: Sequence[np.ndarray],
    constants: Sequence[np.ndarray | None] = (),
    outputs: int = 1,
    opset: int = 20,
    **attributes: Any,
) -> onnx.ModelProto:
    """Its inputs are `fed`, then `constants`, where None leaves one out."""
    domain, _, name = operator.rpartition("::")
    ports = [
        helper.make_tensor_value_info(f"x{i}", helper.np_dtype_to_tensor_dtype(value.dtype), value.shape)
        for i, value in enumerate(fed)
    ]
    stored = [numpy_helper.from_array(value, f"c{i}") for i, value in enumerate(constants) if value is not None]
    names = [port.name for port in ports] + ["" if value is None else f"c{i}" for i, value in enumerate(constants)]
    node = helper.make_node(name, names, [f"y{i}" for i in range(outputs)], domain=domain, **attributes)
    graph = helper.make_graph([node], "g", ports, [onnx.ValueInfoProto(name=name) for name in node.output], stored)
    opsets = [helper.make_opsetid("", opset), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10)


def normal(*shape: int, seed: int = 0) -> np.ndarray:
    return np.random.default_rng(seed).normal(size=shape).astype("f4")


def model_of(text: str, opset: int = 20, **constants: Any) -> onnx.ModelProto:
    """From a graph's signature and body in ONNX's text form."""
    model = parse(f"g {text}", opset)
    model.graph.initializer.extend(
        numpy_helper.from_array(np.asarray(value), name) for name, value in constants.items()
    )
    return model


def parse(text: str, opset: int = 18) -> onnx.ModelProto:
    """From ONNX's text form. Functions go in the domain `local`."""
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": {opset}, "local": 1]> {text}')
