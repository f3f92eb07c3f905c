"""How arrays on a GPU are exchanged. Outputs come from the inputs' own library, whose allocator knows its streams."""

from typing import Any

import numpy as np

from ._narrow_floats import BITS, every_value

LEGACY_STREAM = 1  # CUDA's default stream, as the driver and DLPack both spell it.
_CUDA_DEVICE_TYPES = (2, 13)  # DLPack's device and managed memory.
_FLOAT_NAMES = {
    "fp16": "float16",
    "fp32": "float32",
    "fp64": "float64",
    "bf16": "bfloat16",
    "fp8e4m3": "float8_e4m3fn",
    "fp8e5m2": "float8_e5m2",
}


def dtype_name(name: str) -> str:
    """As NumPy and PyTorch spell it."""
    return _FLOAT_NAMES.get(name, name)


class Framework:
    """Any library with DLPack. Its outputs come back as NumPy arrays."""

    waits = True

    def on_gpu(self, array: Any) -> bool:
        return hasattr(array, "__dlpack_device__") and array.__dlpack_device__()[0] in _CUDA_DEVICE_TYPES

    def stream(self, device: int) -> int:
        return LEGACY_STREAM

    def export(self, array: Any, stream: int) -> Any:
        return array.__dlpack__(stream=stream) if self.on_gpu(array) else array

    def empty(self, shape: tuple[int, ...], dtype: str, like: Any) -> Any:
        return np.empty(shape, BITS.get(dtype, dtype))

    def from_numpy(self, array: Any) -> Any:
        return array

    def finish_narrow(self, output: Any, dtype: str) -> Any:
        """An output of BF16 or FP8 as numbers. It holds bits, unless the library has already widened it."""
        return output if output.dtype == np.float32 else np.asarray(every_value(dtype)[output])


class _CuPy(Framework):
    waits = False

    def __init__(self) -> None:
        import cupy

        self._cupy = cupy

    def stream(self, device: int) -> int:
        return self._cupy.cuda.get_current_stream(device).ptr or LEGACY_STREAM

    def export(self, array: Any, stream: int) -> Any:
        return (array if array.flags.c_contiguous else array.copy()).__dlpack__(stream=stream)

    def empty(self, shape: tuple[int, ...], dtype: str, like: Any) -> Any:
        with like.device:
            return self._cupy.empty(shape, BITS.get(dtype, dtype))

    def finish_narrow(self, output: Any, dtype: str) -> Any:
        with output.device:
            if dtype == "bfloat16":
                return (output.astype("uint32") << 16).view("float32")
            return self._cupy.asarray(every_value(dtype))[output]


class _Torch(Framework):
    waits = False

    def __init__(self) -> None:
        import torch

        self._torch = torch
        self._to_dlpack = torch.utils.dlpack.to_dlpack
        # The public way to ask for the stream takes several microseconds longer.
        self._raw_stream = getattr(torch._C, "_cuda_getCurrentRawStream", None) or (
            lambda device: torch.cuda.current_stream(device).cuda_stream
        )

    def on_gpu(self, array: Any) -> bool:
        return bool(array.is_cuda)

    def stream(self, device: int) -> int:
        return self._raw_stream(device) or LEGACY_STREAM

    def export(self, array: Any, stream: int) -> Any:
        return self._to_dlpack(array.contiguous())

    def empty(self, shape: tuple[int, ...], dtype: str, like: Any) -> Any:
        return like.new_empty(shape, dtype=getattr(self._torch, dtype))

    def from_numpy(self, array: Any) -> Any:
        return self._torch.from_numpy(array)

    def finish_narrow(self, output: Any, dtype: str) -> Any:
        wanted = getattr(self._torch, dtype)
        return output.view(wanted) if output.dtype == self._torch.uint8 else output.to(wanted)


_known: dict[type, Framework] = {}


def framework_of(array: Any) -> Framework:
    kind = type(array)
    if kind not in _known:
        packages = {base.__module__.partition(".")[0] for base in kind.__mro__}
        _known[kind] = _Torch() if "torch" in packages else _CuPy() if "cupy" in packages else Framework()
    return _known[kind]
