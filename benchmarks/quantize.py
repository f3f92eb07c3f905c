#!/usr/bin/env python3
"""Writes a model's Q/DQ file with ONNX Runtime's quantiser, calibrated on the first sample.

`everywhere` puts unsigned pairs around every operator that the quantiser knows. `products` puts symmetric pairs only
on the inputs of convolutions and matrix products, as files meant for TensorRT have them.
"""

import argparse
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnxruntime.quantization import QuantType, quantize_static

PRODUCTS = ["Conv", "MatMul", "Gemm"]
STYLES: dict[str, dict[str, Any]] = {
    "everywhere": {"activation_type": QuantType.QUInt8},
    "products": {
        "activation_type": QuantType.QInt8,
        "op_types_to_quantize": PRODUCTS,
        "extra_options": {
            "ActivationSymmetric": True,
            "QuantizeBias": False,
            "AddQDQPairToWeight": True,
            "DedicatedQDQPair": True,
            "OpTypesToExcludeOutputQuantization": PRODUCTS,
        },
    },
}


class Feeds:
    def __init__(self, *feeds: dict[str, Any]) -> None:
        self.left = iter(feeds)

    def get_next(self) -> dict[str, Any] | None:
        return next(self.left, None)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("style", choices=STYLES)
    parser.add_argument("model", type=Path, help="with one input")
    parser.add_argument("samples", type=Path, help="a .npy file, with the samples along its first axis")
    parser.add_argument("result", type=Path)
    options = parser.parse_args()
    name = onnx.load(options.model, load_external_data=False).graph.input[0].name
    feeds = Feeds({name: np.load(options.samples)[0]})
    quantize_static(options.model, options.result, feeds, per_channel=True, **STYLES[options.style])


if __name__ == "__main__":
    main()
