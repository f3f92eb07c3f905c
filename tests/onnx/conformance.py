#!/usr/bin/env python3
"""Run the node conformance cases of the onnx package: conformance.py [--backend=cuda] [PATTERN]

Exits with 1 if any case gives a wrong answer or under 90% pass at the case's own tolerance. A case that misses that by
rounding alone, such as log(1 + 3e-8) in FP32, is "inexact": it counts as neither.

Many cases feed shapes and axes as inputs, so that their sizes are measured; each of those also runs with these inputs
as constants, as they are in real models.
"""

import argparse
import os
import re
import sys
import warnings
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, numpy_helper
from onnx.backend.test.case.node import collect_testcases
from runner import TYPES, Range, Result, Runner, mismatch

NOT_NUMERIC = re.compile(r"STRING|COMPLEX|INT[24]$|FLOAT[46]E")
OUT_OF_SCOPE = re.compile(r"Random|Bernoulli|Multinomial|Optional|ImageDecoder|String")
# Before onnx 1.24 these expect values that 1.24 corrected, and that ONNX Runtime does not give either.
MISTAKEN = re.compile(
    r"test_maxunpool_export_with_output_shape|test_resize_downsample_scales_(cubic|linear)_align_corners$"
)


@dataclass
class Outcome:
    name: str
    verdict: str  # passed, inexact, refused or wrong
    detail: str


def nodes_of(graph: onnx.GraphProto) -> Iterator[onnx.NodeProto]:
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            yield from nodes_of(attribute.g)


def in_scope(case: Any) -> bool:
    """Leaves out strings, sequences, optionals, training, random, ai.onnx.ml and types under 8 bits."""
    graph = case.model.graph
    for port in [*graph.input, *graph.output]:
        if not port.type.HasField("tensor_type"):
            return False
        if NOT_NUMERIC.search(TensorProto.DataType.Name(port.type.tensor_type.elem_type)):
            return False
    domains = ("ai.onnx.ml", "ai.onnx.preview.training")
    if any(node.domain in domains or OUT_OF_SCOPE.match(node.op_type) for node in nodes_of(graph)):
        return False
    return "training" not in case.name


def as_array(value: Any) -> np.ndarray:
    return numpy_helper.to_array(value) if isinstance(value, TensorProto) else np.asarray(value)


def judge(case: Any, result: Result, expected: list[np.ndarray]) -> Outcome:
    if result.status in ("refused", "stopped", "failed"):
        by_name = result.status == "refused" and "not supported" in result.detail
        return Outcome(case.name, "refused" if by_name else "wrong", result.detail)
    outcome = Outcome(case.name, "passed", result.status)
    for position, (found, wanted) in enumerate(zip(result.outputs, expected, strict=True)):
        rtol = max(case.rtol, 2**-6) if wanted.dtype.name == "bfloat16" else case.rtol  # as in ONNX's own runner
        if problem := mismatch(found, wanted, rtol, case.atol):
            outcome = Outcome(case.name, "inexact", f"output {position}: {problem}")
            if mismatch(found, wanted, rtol, rounding_error(wanted)):
                return Outcome(case.name, "wrong", outcome.detail)
    return outcome


def rounding_error(expected: np.ndarray) -> float:
    """Two units in the last place of the largest value, or of 1."""
    unit = {"float16": 2**-10, "float32": 2**-23, "float64": 2**-52}.get(expected.dtype.name, 0)
    values = np.abs(expected.astype("f8"))
    return float(2 * unit * values[np.isfinite(values)].max(initial=1))


def with_constant_settings(model: onnx.ModelProto, inputs: list[np.ndarray]) -> onnx.ModelProto:
    """Every input but the first becomes an initializer."""
    frozen = onnx.ModelProto()
    frozen.CopyFrom(model)
    for port, value in zip(model.graph.input[1:], inputs[1:]):
        frozen.graph.initializer.append(numpy_helper.from_array(value, port.name))
    return frozen


def with_open_dimensions(model: onnx.ModelProto) -> onnx.ModelProto:
    opened = onnx.ModelProto()
    opened.CopyFrom(model)
    for port in opened.graph.input:
        for dimension in port.type.tensor_type.shape.dim:
            dimension.Clear()
    return opened


def range_around(value: np.ndarray) -> Range:
    """An extent of 1 may broadcast, so it stays. So do short lists, which hold sizes, scales and axes."""
    if value.ndim == 1 and value.size <= 8 and (value.dtype.kind == "i" or value.size in (2, 4)):
        return [value.shape] * 3
    return [min(n, 2) for n in value.shape], value.shape, [n if n < 2 else 2 * n + 3 for n in value.shape]


def run_case(runner: Runner, case: Any, open_sizes: bool) -> Outcome:
    outcome = Outcome(case.name, "wrong", "it has no data")
    for given, wanted in case.data_sets:
        inputs, expected = [as_array(value) for value in given], [as_array(value) for value in wanted]
        # The importer must refuse such a model by itself, before it looks at the inputs.
        inputs = [value for value in inputs if value.dtype in TYPES]
        model = with_open_dimensions(case.model) if open_sizes else case.model
        ranges = [range_around(value) for value in inputs if open_sizes]
        outcome = judge(case, runner.run(model, inputs, ranges), expected)
        if outcome.verdict == "passed" and outcome.detail == "measured" and len(inputs) > 1:
            outcome = judge(case, runner.run(with_constant_settings(model, inputs), inputs[:1], ranges[:1]), expected)
        if outcome.verdict != "passed":
            break
    return outcome


def collect(pattern: str = "") -> list[Any]:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        cases = [case for case in collect_testcases(None) if in_scope(case) and re.search(pattern, case.name)]
    corrected = tuple(map(int, onnx.__version__.split(".")[:2])) >= (1, 24)
    return [case for case in cases if corrected or not MISTAKEN.match(case.name)]


def run_all(backend: str, cases: list[Any], jobs: int, open_sizes: bool = False) -> list[Outcome]:
    waiting = iter(cases)

    def work(_: int) -> list[Outcome]:
        runner = Runner(backend)
        try:
            return [run_case(runner, case, open_sizes) for case in waiting]
        finally:
            runner.close()

    with ThreadPoolExecutor(jobs) as pool:
        return sorted((outcome for part in pool.map(work, range(jobs)) for outcome in part), key=lambda o: o.name)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="a regular expression for the cases' names")
    parser.add_argument("--backend", default="cpu", choices=("reference", "cpu", "cuda"))
    parser.add_argument("--jobs", type=int, default=len(os.sched_getaffinity(0)), help="processes; one for each core")
    parser.add_argument("--open", action="store_true", help="lower each case for a range around its shapes")
    parser.add_argument("--verbose", action="store_true", help="also list the refused and inexact cases")
    arguments = parser.parse_args()
    outcomes = run_all(arguments.backend, collect(arguments.pattern), arguments.jobs, arguments.open)
    for outcome in outcomes:
        if outcome.verdict == "wrong" or (outcome.verdict != "passed" and arguments.verbose):
            print(f"{outcome.verdict} {outcome.name}: {outcome.detail}")
    counts = Counter(outcome.verdict for outcome in outcomes)
    share = counts["passed"] / max(len(outcomes), 1)
    print(
        f"onnx {onnx.__version__}, {arguments.backend}: {counts['passed']} of {len(outcomes)} passed ({share:.1%}), "
        f"{counts['inexact']} inexact, {counts['refused']} refused, {counts['wrong']} wrong"
    )
    return int(counts["wrong"] > 0 or share < 0.9)


if __name__ == "__main__":
    sys.exit(main())
