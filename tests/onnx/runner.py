"""Runs ONNX models through Pacenote, many in one process (run_cases.cpp), and compares outputs."""

import os
import shutil
import struct
import subprocess
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx

ROOT = Path(__file__).resolve().parents[2]
PACENOTE = Path(os.environ.get("PACENOTE", ROOT / "build" / "pacenote"))
PROGRAM = PACENOTE.with_name("onnx_cases")
BACKENDS = os.environ.get("PACENOTE_TEST_BACKENDS", "reference,cpu").split(",")

# In the order of pn::DType.
TYPES = [
    np.dtype(name)
    for name in ("f4", "f2", ml_dtypes.bfloat16, "f8", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "?")
] + [np.dtype(ml_dtypes.float8_e4m3fn), np.dtype(ml_dtypes.float8_e5m2)]

Range = Sequence[Sequence[int]]  # The min, opt and max shape of an input.


def pack(tensors: Sequence[np.ndarray]) -> bytes:
    parts = [struct.pack("<Q", len(tensors))]
    for tensor in tensors:
        parts += [struct.pack(f"<BQ{tensor.ndim}q", TYPES.index(tensor.dtype), tensor.ndim, *tensor.shape)]
        parts += [tensor.tobytes()]
    return b"".join(parts)


def unpack(data: bytes) -> list[np.ndarray]:
    tensors, at = [], 8
    while at < len(data):
        kind, rank = struct.unpack_from("<BQ", data, at)
        shape = struct.unpack_from(f"<{rank}q", data, at + 9)
        at += 9 + 8 * rank
        tensors.append(np.frombuffer(data, TYPES[kind], int(np.prod(shape)), at).reshape(shape))
        at += tensors[-1].nbytes
    return tensors


@dataclass
class Result:
    status: str  # compiled, measured, refused, stopped or failed
    detail: str
    outputs: list[np.ndarray] = field(default_factory=list)
    graph: str = ""  # A line for each input, condition, measured size and primitive.


class Runner:
    """One child process, started again after a failure."""

    def __init__(self, backend: str) -> None:
        self.backend = backend
        self.process: subprocess.Popen[str] | None = None

    def close(self) -> None:
        if self.process:
            self.process.communicate()
        self.process = None

    def run(
        self,
        model: onnx.ModelProto | Path,
        inputs: Sequence[np.ndarray],
        ranges: Sequence[Range] = (),
        beside: Sequence[Path] = (),
    ) -> Result:
        """With `ranges`, the model is lowered for those, and not for the inputs' shapes. `beside` is external data."""
        self.process = self.process or subprocess.Popen(
            [PROGRAM, self.backend], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )
        assert self.process.stdin and self.process.stdout
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            if isinstance(model, Path):
                (folder / "model.onnx").symlink_to(model.resolve())
            else:
                (folder / "model.onnx").write_bytes(model.SerializeToString())
            for path in beside:
                shutil.copy(path, folder)
            (folder / "inputs").write_bytes(pack(inputs))
            if ranges:
                (folder / "ranges").write_bytes(pack([np.array(shape, "i8") for three in ranges for shape in three]))
            print(folder, file=self.process.stdin, flush=True)
            status, _, detail = (self.process.stdout.readline().strip() or "failed the process died").partition(" ")
            if status == "failed":
                self.close()
            outputs = unpack((folder / "outputs").read_bytes()) if status in ("compiled", "measured") else []
            return Result(
                status, detail, outputs, (folder / "graph").read_text() if (folder / "graph").exists() else ""
            )


def mismatch(found: np.ndarray, expected: np.ndarray, rtol: float, atol: float) -> str:
    """Empty if they agree. Integers must be equal unless atol is at least 1."""
    if found.dtype != expected.dtype or found.shape != expected.shape:
        return f"{found.dtype} {found.shape} instead of {expected.dtype} {expected.shape}"
    if found.dtype.kind in "iub" and atol < 1:
        differs = found != expected
    else:
        rtol = 0 if found.dtype.kind in "iu" else rtol
        differs = ~np.isclose(found.astype("f8"), expected.astype("f8"), rtol, atol, equal_nan=True)
    if not differs.any():
        return ""
    return f"{differs.sum()} of {differs.size} differ: {found[differs][:3]} instead of {expected[differs][:3]}"
