#!/usr/bin/env python3
"""Measure how a build's time and memory grow with the nodes and the weights of a model: import_scaling.py [FLAG...]

Unknown flags go to `pacenote build`.
"""

import argparse
import os
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

WIDTH = 4096


def save(nodes: list[onnx.NodeProto], weights: list[TensorProto], width: int, path: Path) -> None:
    ends = [helper.make_tensor_value_info(name, TensorProto.FLOAT, [4, width]) for name in ("t0", nodes[-1].output[0])]
    graph = helper.make_graph(nodes, "chain", ends[:1], ends[1:], weights)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)]), path)


def write_long_model(node_count: int, path: Path) -> None:
    """Residual blocks of five nodes."""
    random, nodes, weights = np.random.default_rng(0), [], []
    for i in range(node_count // 5):
        weights.append(numpy_helper.from_array(random.normal(0, 0.01, (16, 16)).astype("f4"), f"w{i}"))
        weights.append(numpy_helper.from_array(random.normal(1, 0.01, 16).astype("f4"), f"s{i}"))
        nodes += [
            helper.make_node("LayerNormalization", [f"t{i}", f"s{i}"], [f"a{i}"]),
            helper.make_node("MatMul", [f"a{i}", f"w{i}"], [f"b{i}"]),
            helper.make_node("Sigmoid", [f"b{i}"], [f"c{i}"]),
            helper.make_node("Mul", [f"b{i}", f"c{i}"], [f"d{i}"]),
            helper.make_node("Add", [f"d{i}", f"t{i}"], [f"t{i + 1}"]),
        ]
    save(nodes, weights, 16, path)


def write_heavy_model(layers: int, path: Path) -> int:
    """Linear layers as PyTorch exports them, with external weights. Gives the bytes of those."""
    random, nodes, weights = np.random.default_rng(0), [], []
    with path.with_name("weights.bin").open("wb") as file:
        for i in range(layers):
            tensor = TensorProto(name=f"w{i}", data_type=TensorProto.FLOAT, dims=[WIDTH, WIDTH])
            tensor.data_location = TensorProto.EXTERNAL
            for key, value in {"location": "weights.bin", "offset": str(file.tell())}.items():
                tensor.external_data.add(key=key, value=value)
            file.write(((random.random((WIDTH, WIDTH), "f4") - 0.5) / 18).tobytes())
            weights.append(tensor)
            nodes.append(helper.make_node("Gemm", [f"t{i}", f"w{i}"], [f"t{i + 1}"], transB=1))
        save(nodes, weights, WIDTH, path)
        return file.tell()


def measure(program: str, path: Path, flags: list[str]) -> tuple[float, float]:
    """The processor seconds and the peak megabytes of one build."""
    command = [program, "build", str(path), f"--saveEngine={path.with_suffix('.plan')}", *flags]
    child = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(child.pid, 0)
    if status != 0:
        raise SystemExit(f"failed: {' '.join(command)}")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--program", default=os.environ.get("PACENOTE", "build/pacenote"))
    parser.add_argument("--nodes", type=int, nargs="*", default=[2000, 5000, 10000, 20000])
    parser.add_argument("--layers", type=int, nargs="*", default=[8, 36], help="of 67 MB each")
    arguments, flags = parser.parse_known_args()
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "model.onnx"
        for count in arguments.nodes:
            write_long_model(count, path)
            seconds, peak = measure(arguments.program, path, flags)
            print(f"{count} nodes: {seconds:.2f} s ({seconds / count * 1e6:.0f} us a node), peak {peak:.0f} MB")
        for layers in arguments.layers:
            size = write_heavy_model(layers, path) / 1e6
            seconds, peak = measure(arguments.program, path, flags)
            print(f"{size:.0f} MB of weights: {seconds:.1f} s, peak {peak:.0f} MB (limit {3 * size + 500:.0f})")


if __name__ == "__main__":
    main()
