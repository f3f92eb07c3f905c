#!/usr/bin/env python3
"""Writes a Llama-like decoder with seeded weights, in the form that ONNX Runtime GenAI's builder gives it.

make_decoder.py smollm2-135m|llama-3.2-1b|tiny fp32|fp16|int4 FILE

As the builder's for a GPU, an int4 file has FP16 activations.
"""

import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import onnx
from onnx import TensorProto, helper

BLOCK = 32
POSITIONS = 8192
POOL = 1 << 22


@dataclass(frozen=True)
class Shapes:
    layers: int
    width: int
    inner: int
    heads: int
    key_heads: int
    vocabulary: int


SHAPES = {
    "smollm2-135m": Shapes(30, 576, 1536, 9, 3, 49152),
    "llama-3.2-1b": Shapes(16, 2048, 8192, 32, 8, 128256),
    "tiny": Shapes(2, 64, 96, 4, 2, 2048),
}


class Decoder:
    def __init__(self, shapes: Shapes, precision: str, data: BinaryIO) -> None:
        self.shapes, self.is_packed, self.data = shapes, precision == "int4", data
        self.dtype = np.dtype(np.float32 if precision == "fp32" else np.float16)
        self.random = np.random.default_rng(0)
        self.pool = self.random.standard_normal(POOL, np.float32)
        self.graph = helper.make_graph([], "decoder", [], [])

    def seeded(self, shape: tuple[int, ...], scale: float) -> Any:
        """Drawing a billion numbers would take long, so a few million repeat at a prime period."""
        start = self.random.integers(POOL // 2)
        return np.resize((self.pool[start : start + 2097143] * scale).astype(self.dtype), shape)

    def weights(self, values: Any) -> str:
        name = f"weights{len(self.graph.initializer)}"
        kind = helper.np_dtype_to_tensor_dtype(values.dtype)
        tensor = self.graph.initializer.add(name=name, dims=values.shape, data_type=kind)
        if values.size == 1:
            tensor.raw_data = values.tobytes()
            return name
        tensor.data_location = TensorProto.EXTERNAL
        self.data.write(bytes(-self.data.tell() % 4096))
        place = {"location": Path(self.data.name).name, "offset": self.data.tell(), "length": values.nbytes}
        for key, value in place.items():
            tensor.external_data.add(key=key, value=str(value))
        values.tofile(self.data)
        return name

    def add(self, kind: str, *inputs: str, outputs: list[str] | None = None, **attributes: Any) -> str:
        name = f"{kind}{len(self.graph.node)}"
        is_own = kind in ("MatMulNBits", "GatherBlockQuantized", "GroupQueryAttention")
        domain = "com.microsoft" if is_own else ""
        self.graph.node.append(helper.make_node(kind, inputs, outputs or [name], name, domain=domain, **attributes))
        return outputs[0] if outputs else name

    def codes(self, depth: int, columns: int, scale: float) -> tuple[str, str]:
        codes = self.random.integers(0, 256, (columns, depth // BLOCK, BLOCK // 2), np.uint8)
        return self.weights(codes), self.weights(self.seeded((columns, depth // BLOCK), scale / 4.6))

    def product(self, x: str, depth: int, columns: int, gain: float = 1) -> str:
        if not self.is_packed:
            return self.add("MatMul", x, self.weights(self.seeded((depth, columns), gain / depth**0.5)))
        return self.packed_product(x, depth, columns, self.codes(depth, columns, gain / depth**0.5))

    def packed_product(self, x: str, depth: int, columns: int, codes: tuple[str, str]) -> str:
        return self.add("MatMulNBits", x, *codes, K=depth, N=columns, bits=4, block_size=BLOCK, accuracy_level=4)

    def norm(self, x: str) -> str:
        gain = self.weights(1 + self.seeded((self.shapes.width,), 0.1))
        return self.add("SimplifiedLayerNormalization", x, gain, axis=-1, epsilon=1e-5, stash_type=1)

    def layer(self, x: str, index: int, common: list[str]) -> str:
        shapes, width = self.shapes, self.shapes.width
        head = width // shapes.heads
        kind = helper.np_dtype_to_tensor_dtype(self.dtype)
        past, present = (
            [f"{side}.{index}.{part}" for part in ("key", "value")] for side in ("past_key_values", "present")
        )
        for ports, names, length in (self.graph.input, past, "past"), (self.graph.output, present, "total"):
            ports.extend(
                helper.make_tensor_value_info(n, kind, ["batch", shapes.key_heads, length, head]) for n in names
            )
        projected = self.product(self.norm(x), width, width + 2 * shapes.key_heads * head)
        heads = {"num_heads": shapes.heads, "kv_num_heads": shapes.key_heads, "do_rotary": 1}
        outputs = [f"mixed{index}", *present]
        mixed = self.add("GroupQueryAttention", projected, "", "", *past, *common, outputs=outputs, **heads)
        x = self.add("Add", x, self.product(mixed, width, width, 0.3))
        normal = self.norm(x)
        gate, up = (self.product(normal, width, shapes.inner) for _ in range(2))
        inner = self.add("Mul", self.add("Mul", gate, self.add("Sigmoid", gate)), up)
        return self.add("Add", x, self.product(inner, shapes.inner, width, 0.3))

    def model(self) -> onnx.ModelProto:
        shapes, width = self.shapes, self.shapes.width
        for name, length in ("input_ids", "sequence_length"), ("attention_mask", "total_sequence_length"):
            self.graph.input.append(helper.make_tensor_value_info(name, TensorProto.INT64, ["batch", length]))
        kind = helper.np_dtype_to_tensor_dtype(self.dtype)
        logits: list[str | int] = ["batch", "sequence_length", shapes.vocabulary]
        self.graph.output.append(helper.make_tensor_value_info("logits", kind, logits))
        one, axis = self.weights(np.array(1)), self.weights(np.array([1]))
        lasts = self.add("Sub", self.add("ReduceSum", "attention_mask", axis, keepdims=0), one)
        total = self.add("Gather", self.add("Shape", "attention_mask"), one)
        half = width // shapes.heads // 2
        angles = np.outer(np.arange(POSITIONS), 1e5 ** (-np.arange(half) / half))
        common = [self.add("Cast", value, to=TensorProto.INT32) for value in (lasts, total)]
        common += [self.weights(table.astype(self.dtype)) for table in (np.cos(angles), np.sin(angles))]
        if self.is_packed:
            table = self.codes(width, shapes.vocabulary, 0.3)
            rows = self.add("Reshape", table[0], self.add("Constant", value_ints=[shapes.vocabulary, -1]))
            x = self.add("GatherBlockQuantized", rows, "input_ids", table[1], bits=4, block_size=BLOCK)
        else:
            embeddings = self.weights(self.seeded((shapes.vocabulary, width), 0.3))
            x = self.add("Gather", embeddings, "input_ids")
        for index in range(shapes.layers):
            x = self.layer(x, index, common)
        if self.is_packed:
            self.packed_product(self.norm(x), width, shapes.vocabulary, table)
        else:
            self.add("MatMul", self.norm(x), self.add("Transpose", embeddings))
        self.graph.node[-1].output[0] = "logits"
        opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
        return helper.make_model(self.graph, opset_imports=opsets, ir_version=10)


def write(name: str, precision: str, path: Path) -> None:
    with Path(f"{path}.data").open("wb") as data:
        onnx.save(Decoder(SHAPES[name], precision, data).model(), path)


if __name__ == "__main__":
    write(sys.argv[1], sys.argv[2], Path(sys.argv[3]))
