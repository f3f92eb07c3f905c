"""What may depend on what, where the linker cannot tell."""

from pathlib import Path

import pytest
from program import PROGRAM, ROOT

CUDA_FOLDERS = ["runtime", "compiler", "lower", "rewrites", "tactics", "general"]


@pytest.mark.parametrize("folder", CUDA_FOLDERS[:-1])
def test_a_cuda_folder_includes_only_earlier_ones(folder):
    later = [f'#include "cuda/{name}/' for name in CUDA_FOLDERS[CUDA_FOLDERS.index(folder) + 1 :]]
    sources = [path for path in (ROOT / "src" / "cuda" / folder).rglob("*") if path.is_file()]
    assert sources and [path.name for path in sources if any(line in path.read_text() for line in later)] == []


@pytest.mark.parametrize(
    "trace", ["ModelProto", "fold_constants", "int8_calibrator", "jpeg_read_header", "default_build_route"]
)
def test_the_runtime_library_lacks_what_only_building_needs(trace):
    whole, runtime = (
        Path(PROGRAM).with_name(name).read_bytes() for name in ("libpacenote.so", "libpacenote_runtime.so")
    )
    assert trace.encode() in whole and trace.encode() not in runtime


def test_the_runtime_library_cannot_compile_kernels():
    runtime = Path(PROGRAM).with_name("libpacenote_runtime.so").read_bytes()
    assert [trace for trace in (b"libnvrtc", b"__global__", b"cuda:tactic") if trace in runtime] == []
