"""BF16 and FP8, which NumPy and CuPy lack. Their arrays hold the bits, which are widened to FP32."""

import functools
from typing import Any

import numpy as np
from numpy.typing import NDArray

BITS = {"bfloat16": "uint16", "float8_e4m3fn": "uint8", "float8_e5m2": "uint8"}


@functools.cache
def every_value(dtype: str) -> NDArray[np.float32]:
    """By its bits."""
    if dtype == "bfloat16":
        return (np.arange(1 << 16, dtype=np.uint32) << 16).view(np.float32)
    bits = np.arange(256, dtype=np.uint16)
    if dtype == "float8_e5m2":
        halves: Any = (bits << 8).view(np.float16)
    else:  # One bit lower, these are an FP16 number whose exponent is 8 too small. All ones is NaN.
        halves = ((bits & 0x80) << 8 | (bits & 0x7F) << 7).view(np.float16) * np.float16(256)
        halves[[0x7F, 0xFF]] = np.nan
    with np.errstate(invalid="ignore"):
        return np.asarray(halves, np.float32)
