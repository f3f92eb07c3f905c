#!/usr/bin/env python3
"""The default route beside ONNX Runtime and OpenVINO, over a folder that cpu_models.py has filled.

    PYTHONPATH=build/python benchmarks/cpu_table.py FOLDER [NAME...] [--threads 1 4 16]

All three run the same file at its own precision, from Python, each in a process that is held to the same cores. They
take turns. A time is the mean over a model's calls, each at the lowest of its turns' medians. A model with several
calls gets one engine for their range of shapes. OpenVINO is left out where it is not installed.
Load time, peak memory and the CPU time spent in the 50 ms after a last call are Pacenote's / ONNX Runtime's.
"""

import argparse
import importlib.util
import multiprocessing
import os
import re
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import numpy as np

Array = np.ndarray[Any, Any]
Feeds = dict[str, Array]
Infer = Callable[[Feeds], list[Array]]


def read_calls(model: Path) -> list[Feeds]:
    return [dict(np.load(path)) for path in sorted(model.parent.glob(f"{model.stem}.*.npz"))]


def memory_mib(field: str) -> float:
    return int(re.findall(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[0]) / 1024


def open_pacenote(path: Path, _: list[Feeds]) -> Infer:
    engine = sys.modules["pacenote"].load(path)
    return lambda feeds: list(engine.run(feeds).values())


def open_onnxruntime(path: Path, _: list[Feeds]) -> Infer:
    onnxruntime = sys.modules["onnxruntime"]
    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = len(os.sched_getaffinity(0))
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    return lambda feeds: session.run(None, feeds)


def open_openvino(path: Path, calls: list[Feeds]) -> Infer:
    core = sys.modules["openvino"].Core()
    graph = core.read_model(path)
    if len(calls) == 1:  # It is faster at a fixed shape.
        graph.reshape({name: list(array.shape) for name, array in calls[0].items() if array.ndim})
    settings = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_PRECISION_HINT": "f32"}
    request = core.compile_model(graph, "CPU", settings).create_infer_request()
    return lambda feeds: list(request.infer(feeds, share_inputs=True, share_outputs=True).to_tuple())


OPENERS = {"pacenote": open_pacenote, "onnxruntime": open_onnxruntime, "openvino": open_openvino}


def serve(library: str, path: Path, model: Path, cores: list[int], pipe: Connection) -> None:
    """Sends its load time and outputs, and then answers each turn with its times, peak memory and idle CPU time."""
    os.sched_setaffinity(0, cores)
    calls = read_calls(model)
    interpreter = memory_mib("VmRSS")
    sys.modules["openvino.tools.ovc"] = None  # type: ignore[assignment]  # Importing it sends usage statistics.
    importlib.import_module(library)
    start = time.perf_counter()
    infer = OPENERS[library](path, calls)
    load_ms = (time.perf_counter() - start) * 1e3
    pipe.send((load_ms, [np.array(output) for feeds in calls for output in infer(feeds)]))
    while seconds := pipe.recv():
        times: list[list[float]] = []
        end = time.perf_counter() + seconds
        while time.perf_counter() < end:
            times.append([])
            for feeds in calls:
                start = time.perf_counter()
                infer(feeds)
                times[-1].append((time.perf_counter() - start) * 1e3)
        start = time.process_time()
        if len(cores) > 1:
            time.sleep(0.05)  # Lets its threads stop spinning before the next turn.
        pipe.send((np.median(times, axis=0), memory_mib("VmHWM") - interpreter, (time.process_time() - start) * 1e3))


class Contender:
    def __init__(self, library: str, path: Path, model: Path, cores: list[int]) -> None:
        self.pipe, far_end = multiprocessing.Pipe()
        context = multiprocessing.get_context("spawn")
        context.Process(target=serve, args=(library, path, model, cores, far_end), daemon=True).start()
        far_end.close()
        self.load_ms, self.outputs = self.pipe.recv()
        self.turns: list[Array] = []
        self.peak_mib = self.idle_ms = 0.0

    def take_turn(self, seconds: float) -> None:
        self.pipe.send(seconds)
        times, self.peak_mib, self.idle_ms = self.pipe.recv()
        self.turns.append(times)

    def finish(self) -> float:
        self.pipe.send(0)
        return float(np.min(self.turns, axis=0).mean())


def is_integer(model: Path) -> bool:
    return "int8" in model.stem


def build(model: Path, engine: Path, precision: Any) -> None:
    import pacenote

    calls = read_calls(model)
    shapes = [{name: array.shape for name, array in feeds.items() if array.ndim} for feeds in calls]
    profile = pacenote.Profile(shapes[0], shapes[len(calls) // 2], shapes[-1])
    pacenote.set_log_level("warning")
    pacenote.build(model, backend="cpu", precision=precision, profiles=[profile], save_engine=engine)


def difference(outputs: list[Array], truths: list[Array]) -> float:
    """The largest relative error of an output."""
    errors = []
    for output, truth in zip(outputs, truths, strict=True):
        if truth.shape[-2:] == (300, 6):  # Detections with nearly equal scores swap places.
            output, truth = (np.sort(rows[rows[..., 4] > 0.05], axis=0) for rows in (output, truth))
        if output.shape != truth.shape:
            return np.inf
        # Against at least a thousandth for each element, since a map of probabilities may be all but zero.
        errors.append(np.linalg.norm(output - truth) / max(float(np.linalg.norm(truth)), 1e-3 * truth.size**0.5))
    return float(np.max(errors))


def contest(model: Path, engine: Path, cores: list[int], options: argparse.Namespace) -> dict[str, float]:
    """Prints a row, and gives each library's milliseconds."""
    sides = {"pacenote": Contender("pacenote", engine, model, cores)}
    sides["onnxruntime"] = Contender("onnxruntime", model, model, cores)
    if importlib.util.find_spec("openvino"):
        try:
            sides["openvino"] = Contender("openvino", model, model, cores)
        except EOFError:
            print(f"OpenVINO cannot run {model.name}.", file=sys.stderr)
    ours, theirs = sides["pacenote"], sides["onnxruntime"]
    error = difference(ours.outputs, theirs.outputs)
    # One rounding that falls the other way in an integer model moves all that follows it.
    if not error < (0.2 if is_integer(model) else 1e-3):
        raise SystemExit(f"{model.name}: the results differ from ONNX Runtime's by {error:.1e}.")
    for _ in range(options.rounds):
        for side in sides.values():
            side.take_turn(options.seconds)
    ms = {library: side.finish() for library, side in sides.items()}
    cells = [
        model.stem,
        len(cores),
        *(f"{ms[library]:#.3g}".rstrip(".") if library in ms else "" for library in OPENERS),
        *(f"{ms[library] / ms['pacenote']:.2f}" if library in ms else "" for library in ("onnxruntime", "openvino")),
        f"{ours.load_ms:.0f} / {theirs.load_ms:.0f}",
        f"{ours.peak_mib:.0f} / {theirs.peak_mib:.0f}",
        f"{ours.idle_ms:.0f} / {theirs.idle_ms:.0f}",
        f"{error:.0e}",
    ]
    print("|", " | ".join(map(str, cells)), "|", flush=True)
    return ms


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", help="all by default")
    parser.add_argument("--threads", type=int, nargs="+", default=[len(os.sched_getaffinity(0))])
    parser.add_argument("--integer-precision", default="int8", help="of the models with int8 in their names")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=0.15, help="of each turn")
    options = parser.parse_args()
    cores = sorted(os.sched_getaffinity(0))
    if max(options.threads) > len(cores):
        parser.error(f"this process may use only {len(cores)} cores")
    models = [options.folder / f"{name}.onnx" for name in options.names] or sorted(options.folder.glob("*.onnx"))
    print(
        "| Model | Threads | Pacenote, ms | ONNX Runtime | OpenVINO | Over ONNX Runtime | Over OpenVINO "
        "| Load, ms | Peak MiB | Idle CPU, ms | Difference |\n" + "|---" * 11 + "|"
    )
    results: dict[int, list[dict[str, float]]] = {threads: [] for threads in options.threads}
    with tempfile.TemporaryDirectory() as scratch:
        for model in models:
            engine = Path(scratch) / "engine.plan"
            build(model, engine, options.integer_precision if is_integer(model) else "fp32")
            for threads, rows in results.items():
                rows.append(contest(model, engine, cores[:threads], options))
    print()
    for threads, rows in results.items():
        for peer in "onnxruntime", "openvino":
            if ratios := [ms[peer] / ms["pacenote"] for ms in rows if peer in ms]:
                mean = statistics.geometric_mean(ratios)
                print(f"{threads} threads, over {peer}: geometric mean {mean:.2f}, least {min(ratios):.2f}")


if __name__ == "__main__":
    main()
