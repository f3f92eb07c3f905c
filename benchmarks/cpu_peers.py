#!/usr/bin/env python3
"""Pacenote's CPU back end beside ONNX Runtime and OpenVINO: time, accuracy, share of peak and memory, at batch 1.

    benchmarks/cpu_peers.py --images coco128/images ultralytics=yolo26n.onnx yolox=yolox_nano.onnx \\
        imagenet=resnet50.onnx tokens=minilm.onnx

The word before each model says what it takes. The contenders run in turns, each in its own process, on all the cores
that this one may use. Needs `pip install onnxruntime openvino opencv-python-headless`, and build/cpu_peak.
"""

import argparse
import contextlib
import json
import multiprocessing
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import numpy as np

Array = np.ndarray[Any, Any]
Sample = dict[str, Array]

BASELINE = "ONNX Runtime FP32"
PEERS = (BASELINE, "OpenVINO FP32", "OpenVINO default")
CHECKED_SAMPLES = 4
DATA_SAMPLES = 64
TOKENS = 128


def memory_mib(field: str, process: int | str = "self") -> float:
    found = re.search(rf"{field}:\s+(\d+)", Path(f"/proc/{process}/status").read_text())
    return int(found[1]) / 1024 if found else 0


def input_shapes(model: Path, kind: str) -> dict[str, list[int]]:
    import onnx

    graph = onnx.load(model, load_external_data=False).graph
    constants = {tensor.name for tensor in graph.initializer}
    open_extent = TOKENS if kind == "tokens" else 224
    return {
        port.name: [1] + [dim.dim_value or open_extent for dim in port.type.tensor_type.shape.dim[1:]]
        for port in graph.input
        if port.name not in constants
    }


def picture(path: Path, kind: str, side: int) -> Array:
    import cv2

    image: Any = cv2.imread(str(path))
    scale = side / (min if kind == "imagenet" else max)(image.shape[:2])
    image = cv2.resize(image, (round(image.shape[1] * scale), round(image.shape[0] * scale)))[:side, :side]
    canvas = np.full((side, side, 3), 114, np.float32)
    canvas[: image.shape[0], : image.shape[1]] = image
    pixels = canvas if kind == "yolox" else canvas[..., ::-1] / 255
    if kind == "imagenet":
        pixels = (pixels - np.array([0.485, 0.456, 0.406])) / np.array([0.229, 0.224, 0.225])
    return np.ascontiguousarray(pixels.transpose(2, 0, 1)[None], np.float32)


def token_sample(shapes: dict[str, list[int]], seed: int) -> Sample:
    ids = np.random.default_rng(seed).integers(2000, 8000, (1, TOKENS))
    return {name: ids if name == "input_ids" else np.full_like(ids, "mask" in name) for name in shapes}


def load_peer(name: str, model: Path, sample: Sample) -> Callable[[Sample], Any]:
    threads = len(os.sched_getaffinity(0))
    if name == BASELINE:
        import onnxruntime

        onnxruntime.disable_telemetry_events()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
        return lambda inputs: session.run(None, inputs)[0]
    sys.modules["openvino.tools.ovc"] = None  # type: ignore[assignment]  # Importing it sends usage statistics.
    import openvino

    core = openvino.Core()
    graph = core.read_model(model)
    graph.reshape({port: list(array.shape) for port, array in sample.items()})
    settings = {"PERFORMANCE_HINT": "LATENCY"} | ({"INFERENCE_PRECISION_HINT": "f32"} if "FP32" in name else {})
    request = core.compile_model(graph, "CPU", settings).create_infer_request()
    return lambda inputs: request.infer(inputs, share_inputs=True, share_outputs=True)[0]


def serve_peer(name: str, model: Path, samples: list[Sample], pipe: Connection) -> None:
    interpreter = memory_mib("VmRSS")
    infer = load_peer(name, model, samples[0])
    pipe.send([np.array(infer(sample)) for sample in samples])
    while seconds := pipe.recv():
        times: list[float] = []
        for limit in (0.1, seconds):  # The first pass warms up.
            times = []
            end = time.perf_counter() + limit
            while (start := time.perf_counter()) < end:
                infer(samples[0])
                times.append((time.perf_counter() - start) * 1e3)
        memory = memory_mib("VmHWM") - interpreter
        time.sleep(0.15)  # Lets its threads stop spinning before the next turn.
        pipe.send((times, memory))


class Peer:
    def __init__(self, name: str, model: Path, samples: list[Sample]) -> None:
        self.name = name
        self.pipe, far_end = multiprocessing.Pipe()
        context = multiprocessing.get_context("spawn")
        context.Process(target=serve_peer, args=(name, model, samples, far_end), daemon=True).start()
        far_end.close()
        self.outputs: list[Array] = self.pipe.recv()

    def turn(self, seconds: float) -> tuple[list[float], float]:
        self.pipe.send(seconds)
        times, memory = self.pipe.recv()
        return times, memory


class Ours:
    def __init__(self, name: str, program: Path, command: list[str], samples: list[Sample], scratch: Path) -> None:
        self.name, self.program, self.scratch = name, program, scratch
        self.engine = scratch / f"{command[0]}.plan"
        start = time.perf_counter()
        self.call(*command, "--backend=cpu", f"--saveEngine={self.engine}")
        self.build_seconds = time.perf_counter() - start
        report = scratch / "report.json"
        self.call("inspect", self.engine, "--skipInference", f"--exportLayerInfo={report}")
        self.layers = json.loads(report.read_text())["Layers"]
        self.outputs: list[Array] = []
        for sample in reversed(samples):  # Leaves the first one's files, to be timed on.
            for number, array in enumerate(sample.values()):
                array.tofile(scratch / f"{number}.bin")
            self.inputs = "--loadInputs=" + ",".join(f"{port}:{scratch}/{n}.bin" for n, port in enumerate(sample))
            once = ("--warmUp=0", "--duration=0", "--iterations=1")
            self.call("run", self.engine, self.inputs, *once, f"--exportOutput={report}")
            self.outputs.insert(0, np.array(json.loads(report.read_text())[0]["values"], np.float32))

    def call(self, *words: object) -> float:
        """Gives the process's peak memory."""
        memory = 0.0
        with tempfile.TemporaryFile("w+") as log:
            process = subprocess.Popen([self.program, *map(str, words)], stdout=log, stderr=log)
            while process.poll() is None:
                with contextlib.suppress(OSError):
                    memory = max(memory, memory_mib("VmHWM", process.pid))
                time.sleep(0.05)
            log.seek(0)
            if process.returncode != 0:
                raise SystemExit(log.read())
        return memory

    def turn(self, seconds: float) -> tuple[list[float], float]:
        report = self.scratch / "times.json"
        timing = ("--includeDataTransfers", "--warmUp=100", f"--duration={seconds}", f"--exportTimes={report}")
        memory = self.call("run", self.engine, self.inputs, *timing)
        return [run["latencyMs"] for run in json.loads(report.read_text())], memory


def accuracy(outputs: list[Array], truths: list[Array]) -> tuple[str, bool]:
    """In words, and whether it is as close as two FP32 results should be."""
    pairs = [(output.reshape(truth.shape), truth) for output, truth in zip(outputs, truths, strict=True)]
    if truths[0].shape[-1] != 6:
        error = max(float(np.linalg.norm(output - truth) / np.linalg.norm(truth)) for output, truth in pairs)
        return f"relative error {error:.1e}", error < 1e-4
    shifts, changes = [], []  # Rows of detections swap places, so each is set beside the nearest of its class.
    for output, truth in pairs:
        for wanted in truth[0][truth[0][:, 4] > 0.25]:
            distances = np.abs(output[0][:, :4] - wanted[:4]).max(1) + 1e3 * (output[0][:, 5] != wanted[5])
            nearest = (distances + 20 * np.abs(output[0][:, 4] - wanted[4])).argmin()
            shifts.append(distances[nearest])
            changes.append(abs(output[0][nearest, 4] - wanted[4]))
    return f"boxes {np.median(shifts):.2f} px, scores {np.mean(changes):.4f}", max(shifts + changes) < 0.01


def prepare(kind: str, model: Path, images: Path, scratch: Path) -> tuple[list[Sample], list[str]]:
    """The samples to check on, and the flags that give Pacenote other ones."""
    shapes = input_shapes(model, kind)
    flags = ["--shapes=" + ",".join(f"{name}:{'x'.join(map(str, shape))}" for name, shape in shapes.items())]
    data = scratch / "data"
    data.mkdir()
    if kind == "tokens":
        for seed in range(DATA_SAMPLES):
            np.savez(data / f"{seed}.npz", allow_pickle=False, **token_sample(shapes, CHECKED_SAMPLES + seed))
        return [token_sample(shapes, seed) for seed in range(CHECKED_SAMPLES)], [*flags, f"--data={data}"]
    paths = sorted(images.resolve().rglob("*.jpg"))
    for path in paths[CHECKED_SAMPLES:][:DATA_SAMPLES]:
        (data / path.name).symlink_to(path)
    ((name, shape),) = shapes.items()
    samples = [{name: picture(path, kind, shape[-1])} for path in paths[:CHECKED_SAMPLES]]
    return samples, [*flags, f"--data={data}", f"--preprocess={kind}"]


def contest(kind: str, model: Path, options: argparse.Namespace, peaks: dict[str, float]) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        samples, flags = prepare(kind, model, options.images, scratch)
        command = ["build", str(model), flags[0], "--skipInference"]
        ours = [Ours("Pacenote FP32", options.program, command, samples, scratch)]
        if options.tuning_seconds > 0:
            command = ["tune", str(model), *flags, f"--tuningTimeOut={options.tuning_seconds}"]
            ours.append(Ours("Pacenote tuned", options.program, command, samples, scratch))
        peers = [Peer(name, model, samples) for name in PEERS]
        contenders: list[Peer | Ours] = [*peers, *ours]
        rounds = [[contender.turn(options.seconds) for contender in contenders] for _ in range(options.rounds)]
        for peer in peers:
            peer.pipe.send(0)

    results: dict[str, float] = {}
    for contender, turns in zip(contenders, zip(*rounds, strict=True), strict=True):
        ms = results[contender.name] = min(statistics.median(times) for times, _ in turns)
        words, exact = accuracy(contender.outputs, peers[0].outputs)
        if "FP32" in contender.name and not exact:
            raise SystemExit(f"{contender.name} differs from ONNX Runtime on {model}: {words}")
        layers = contender.layers if isinstance(contender, Ours) else ours[0].layers
        usual = "bf16" if contender.name == "OpenVINO default" and "bf16" in peaks else "fp32"
        types = [layer["Precision"] if isinstance(contender, Ours) else usual for layer in layers]
        least_ms = sum(
            layer["MultiplyAdds"] / peaks.get(type_name, peaks["fp32"]) / 1e6
            for layer, type_name in zip(layers, types, strict=True)
        )
        build = f"{contender.build_seconds:.1f} s" if isinstance(contender, Ours) else ""
        print(
            f"| {model.stem} | {contender.name} | {ms:.2f} | {results[BASELINE] / ms:.2f} | {least_ms / ms:.0%} "
            f"| {max(memory for _, memory in turns):.0f} | {words} | {build} |",
            flush=True,
        )
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="+", metavar="KIND=MODEL", help="ultralytics, yolox, imagenet or tokens")
    parser.add_argument("--images", type=Path, required=True, help="a folder of photographs")
    parser.add_argument("--program", type=Path, default=Path(os.environ.get("PACENOTE", "build/pacenote")))
    parser.add_argument("--tuning-seconds", type=int, default=60, help="for each model; 0 skips tuning")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=0.4, help="of each turn")
    options = parser.parse_args()

    lines = subprocess.check_output([options.program.with_name("cpu_peak")], text=True).splitlines()
    peaks = {line.split()[0]: float(line.split()[1]) for line in lines}
    print(f"{len(os.sched_getaffinity(0))} cores; peak billions of multiply-adds a second: {peaks}\n")
    print("| Model | Engine | ms | Speed-up | Share of peak | Peak MiB | Against ONNX Runtime | Build |")
    print("|---|---|---|---|---|---|---|---|")
    models = [text.split("=", 1) for text in options.models]
    results = [contest(kind, Path(model), options, peaks) for kind, model in models]
    print()
    for name, peer in (("FP32", BASELINE), ("FP32", PEERS[1]), ("tuned", BASELINE), ("tuned", PEERS[2])):
        if ratios := [times[peer] / times[f"Pacenote {name}"] for times in results if f"Pacenote {name}" in times]:
            mean = statistics.geometric_mean(ratios)
            print(f"Pacenote {name} against {peer}: geometric mean {mean:.2f}, least {min(ratios):.2f}")


if __name__ == "__main__":
    main()
