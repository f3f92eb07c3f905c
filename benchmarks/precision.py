#!/usr/bin/env python3
"""What each precision costs in accuracy and gains in time.

    benchmarks/precision.py accuracy DETECTOR.onnx IMAGES    mAP50-95 of FP32, FP16, auto and INT8 engines
    benchmarks/precision.py calibrators DETECTOR.onnx IMAGES    the same for each INT8 setting
    benchmarks/precision.py noise DETECTOR.onnx IMAGES    calibration on photographs beside calibration on noise
    benchmarks/precision.py speed MODEL.onnx IMAGES    INT8 beside FP16, or beside FP32 where FP16 is not fast
    benchmarks/precision.py memory MODEL.onnx IMAGES    the peak memory of an INT8 build on 8 to 1,000 samples

A detector's IMAGES have YOLO labels beside them. Other flags, such as --backend=cpu, go to every build.
"""

import argparse
import json
import os
import re
import statistics
import subprocess
import tempfile
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

# These builds show what a setting does, however bad that is.
NO_BUDGET = ("--accuracyThreshold=1e30", "--accuracyAlgorithm=l1")
TIMING_ROUNDS = 3


@dataclass
class Engine:
    label: str
    path: Path
    multiply_adds: Counter[str]
    layers: Counter[str]


@dataclass
class Bench:
    program: str
    model: Path
    images: Path
    flags: list[str]
    scratch: Path
    tuning_seconds: int

    def pacenote(self, *words: object) -> str:
        result = subprocess.run([self.program, *map(str, words)], capture_output=True, text=True, check=False)
        if result.returncode != 0:
            raise SystemExit(result.stdout + result.stderr)
        return result.stdout

    def build(self, label: str, *flags: str, tuned: bool = False, data: Path | None = None) -> Engine:
        path = self.scratch / f"{len(list(self.scratch.iterdir()))}.plan"
        verb = ["tune", f"--tuningTimeOut={self.tuning_seconds}"] if tuned else ["build"]
        self.pacenote(*verb, self.model, f"--data={data or self.images}", f"--saveEngine={path}", *flags, *self.flags)
        info = path.with_suffix(".json")
        self.pacenote("inspect", path, "--skipInference", f"--exportLayerInfo={info}")
        engine = Engine(label, path, Counter(), Counter())
        for layer in json.loads(info.read_text())["Layers"]:
            if layer["MultiplyAdds"] > 0:
                engine.multiply_adds[layer["Precision"]] += layer["MultiplyAdds"]
                engine.layers[layer["Precision"]] += 1
        return engine

    def milliseconds(self, engine: Engine) -> float:
        times = self.scratch / "times.json"
        self.pacenote("run", engine.path, "--warmUp=100", "--duration=0.3", f"--exportTimes={times}")
        return float(statistics.median(run["computeMs"] for run in json.loads(times.read_text())))

    def mean_average_precision(self, engine: Engine) -> str:
        found = re.search(r"mAP50-95 (\S+)$", self.pacenote("eval", engine.path, f"--data={self.images}"), re.MULTILINE)
        assert found
        return found[1]

    def report(self, engines: list[Engine], with_map: bool = True) -> None:
        """Speed-ups are over the first engine. Each time is the best of a few interleaved medians."""
        rounds = [[self.milliseconds(engine) for engine in engines] for _ in range(TIMING_ROUNDS)]
        times = np.min(rounds, axis=0)
        print("| Engine | mAP50-95 | Share of multiply-adds (kernels) | ms | Speed-up |\n|---|---|---|---|---|")
        for engine, time in zip(engines, times):
            shares = ", ".join(
                f"{name} {count / engine.multiply_adds.total():.0%} ({engine.layers[name]})"
                for name, count in engine.multiply_adds.most_common()
            )
            accuracy = self.mean_average_precision(engine) if with_map else ""
            print(f"| {engine.label} | {accuracy} | {shares} | {time:.3f} | {times[0] / time:.2f} |", flush=True)


def accuracy(bench: Bench) -> None:
    engines = [bench.build(" ".join(flags), *flags) for flags in (["--precision=fp32"], ["--precision=fp16"])]
    engines.append(bench.build("--precision=int8 --maxMapDrop=0.01", "--precision=int8", "--maxMapDrop=0.01"))
    if bench.tuning_seconds > 0:
        engines.append(bench.build("tune", tuned=True))
    bench.report(engines)


def calibrators(bench: Bench) -> None:
    routes = [f"-int8_calibrator={name}" for name in ("percentile", "least_error", "entropy", "minmax")]
    routes += ["-int8_zero_points=off", "-int8_bias_correction=off", "-low_precision_share=75"]
    bench.report([bench.build(route, "--precision=int8", f"--setBuildRoute={route}", *NO_BUDGET) for route in routes])


def noise(bench: Bench) -> None:
    folder = bench.scratch / "noise"
    folder.mkdir()
    random = np.random.default_rng(0)
    for index in range(16):
        cv2.imwrite(str(folder / f"{index}.png"), random.integers(0, 256, (640, 640, 3), np.uint8))
    bench.report(
        [
            bench.build(f"{precision}, {source}", f"--precision={precision}", *NO_BUDGET, data=data)
            for precision in ("fp16", "int8")
            for source, data in (("photographs", bench.images), ("noise", folder))
        ]
    )


def speed(bench: Bench) -> None:
    tuned = bench.tuning_seconds > 0
    engines = [bench.build(name, f"--precision={name}", *NO_BUDGET, tuned=tuned) for name in ("fp16", "int8")]
    bench.report(engines, with_map=False)


def memory(bench: Bench) -> None:
    pictures = sorted(bench.images.resolve().rglob("*.jpg"))
    for count in (8, 128, 1000):
        folder = bench.scratch / str(count)
        folder.mkdir()
        for index in range(count):
            (folder / f"{index}.jpg").symlink_to(pictures[index % len(pictures)])
        command = [bench.program, "build", str(bench.model), f"--data={folder}", f"--saveEngine={folder}.plan"]
        child = subprocess.Popen(
            [*command, "--precision=int8", *NO_BUDGET, *bench.flags],
            stdout=subprocess.DEVNULL,
            env=os.environ | {"PACENOTE_CACHE": f"{folder}.cache"},
        )
        _, status, usage = os.wait4(child.pid, 0)
        if status != 0:
            raise SystemExit(f"The build on {count} samples failed.")
        print(f"{count} samples: {usage.ru_maxrss / 1024:.0f} MiB", flush=True)


def main() -> None:
    tables = {table.__name__: table for table in (accuracy, calibrators, noise, speed, memory)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("table", choices=tables)
    parser.add_argument("model", type=Path)
    parser.add_argument("images", type=Path)
    parser.add_argument("--program", default="build/pacenote")
    parser.add_argument("--seconds", type=int, default=60, help="for each tuning; 0 tunes nothing")
    arguments, flags = parser.parse_known_args()
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(arguments.program, arguments.model, arguments.images, flags, Path(scratch), arguments.seconds)
        tables[arguments.table](bench)


if __name__ == "__main__":
    main()
