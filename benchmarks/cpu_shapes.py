#!/usr/bin/env python3
"""The CPU back end beside ONNX Runtime in FP32, at shapes that change on every call. Takes about a minute.

    PYTHONPATH=build/python benchmarks/cpu_shapes.py

MiniLM embeds real sentences, one at a time and in padded batches; recurrent layers run at several lengths. Each
contender has a process of its own, on all the cores that this one may use, and they take turns. A call's time is its
least over the rounds. Needs `pip install onnxruntime onnx huggingface_hub`.
"""

import argparse
import contextlib
import json
import multiprocessing
import os
import re
import runpy
import tempfile
import time
from collections.abc import Callable
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import numpy as np

Array = np.ndarray[Any, Any]
Feeds = dict[str, Array]

MINILM = "Xenova/all-MiniLM-L6-v2"


def serve(path: Path, cpu_time: bool, pipe: Connection) -> None:
    """Answers each list of feeds with their milliseconds, a sample of each result, and its peak memory in MiB."""
    clock = time.thread_time if cpu_time else time.perf_counter
    infer: Callable[[Feeds], Any]
    if path.suffix == ".onnx":
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = len(os.sched_getaffinity(0))
        start = clock()
        session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
        infer = lambda feeds: session.run(None, feeds)[0]  # noqa: E731
    else:
        import pacenote

        start = clock()
        engine = pacenote.load(path)
        infer = lambda feeds: next(iter(engine.run(feeds).values()))  # noqa: E731
    pipe.send((clock() - start) * 1e3)
    while calls := pipe.recv():
        times, samples = [], []
        for feeds in calls:
            start = clock()
            result = infer(feeds)
            times.append((clock() - start) * 1e3)
            samples.append(result.ravel()[::7].copy())
        peak = re.findall(r"VmHWM:\s+(\d+)", Path("/proc/self/status").read_text())[0]
        time.sleep(0.1)  # Lets its threads stop spinning before the next turn.
        pipe.send((times, np.concatenate(samples), int(peak) / 1024))


class Contender:
    def __init__(self, path: Path, cpu_time: bool) -> None:
        self.pipe, far_end = multiprocessing.Pipe()
        multiprocessing.get_context("spawn").Process(target=serve, args=(path, cpu_time, far_end), daemon=True).start()
        far_end.close()
        self.load_ms: float = self.pipe.recv()
        self.peak_mib = 0.0

    def turn(self, calls: list[Feeds]) -> tuple[list[float], Array]:
        self.pipe.send(calls)
        times, results, self.peak_mib = self.pipe.recv()
        return times, results

    def __del__(self) -> None:
        with contextlib.suppress(OSError):
            self.pipe.send([])


class Match:
    """One model, as an engine for a range of shapes and as an ONNX Runtime session."""

    def __init__(self, model: Path, ranges: dict[str, list[tuple[int, ...]]], scratch: Path, cpu_time: bool) -> None:
        import pacenote

        profile = pacenote.Profile(*({name: shapes[i] for name, shapes in ranges.items()} for i in range(3)))
        self.engine, self.cpu_time = scratch / f"{model.stem}.plan", cpu_time
        pacenote.build(model, backend="cpu", profiles=[profile], save_engine=self.engine)
        self.theirs, self.ours = Contender(model, cpu_time), Contender(self.engine, cpu_time)

    def compare(self, name: str, calls: list[Feeds], rounds: int) -> None:
        turns = [(self.theirs.turn(calls), self.ours.turn(calls)) for _ in range(rounds)]
        (_, expected), (_, actual) = turns[-1]
        error = np.linalg.norm(actual - expected) / np.linalg.norm(expected)
        if not error < 1e-4:
            raise SystemExit(f"{name}: the results differ from ONNX Runtime's by {error:.1e}.")
        theirs, ours = (np.min([turn[side][0] for turn in turns], axis=0).mean() for side in (0, 1))
        print(f"| {name} | {theirs:.3f} | {ours:.3f} | {theirs / ours:.2f} | {error:.0e} |", flush=True)

    def first_calls(self, name: str, calls: list[Feeds]) -> str:
        """Each shape is new to a fresh process, and larger than all before it."""
        rounds = []
        for _ in range(3):
            times, _ = Contender(self.engine, self.cpu_time).turn([feeds for feeds in calls for _ in range(4)])
            rounds.append(np.reshape(times, (-1, 4))[1:])
        least = np.min(rounds, axis=0)
        first, later = least[:, 0], np.median(least[:, 1:], axis=1)
        return (
            f"| {name} | {first.mean():.3f} | {later.mean():.3f} | {np.median(first / later):.2f} "
            f"| {np.max(first / later):.2f} |"
        )


def sentences(count: int) -> list[list[int]]:
    """Tokens of sentences from Python's language reference, which comes with every interpreter."""
    from pydoc_data.topics import topics

    from huggingface_hub import hf_hub_download

    tokenize = runpy.run_path(str(Path(__file__).parent.parent / "examples" / "fetch_minilm.py"))["tokenize"]
    vocabulary = json.loads(Path(hf_hub_download(MINILM, "tokenizer.json")).read_bytes())["model"]["vocab"]
    prose = " ".join(" ".join(topics.values()).split())
    found = sorted(set(re.findall(r"(?<=\. )[A-Z][a-z][A-Za-z ,;'-]+\.(?= )", prose)))
    return [tokenize(found[i], vocabulary) for i in np.random.default_rng(0).permutation(len(found))[:count]]


def padded(batch: list[list[int]]) -> Feeds:
    ids = np.array([tokens + [0] * (max(map(len, batch)) - len(tokens)) for tokens in batch], np.int64)
    return {"input_ids": ids, "attention_mask": (ids != 0).astype(np.int64), "token_type_ids": 0 * ids}


def save_model(path: Path, text: str, **shapes: tuple[int, ...]) -> Path:
    """From ONNX's text form, with seeded weights of these shapes."""
    import onnx

    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]> net {text}')
    random = np.random.default_rng(0)
    for name, shape in shapes.items():
        fan_in = np.prod(shape[1:]) if len(shape) == 4 else shape[-1]
        weights = (random.standard_normal(shape) / np.sqrt(fan_in)).astype(np.float32)
        model.graph.initializer.append(onnx.numpy_helper.from_array(weights, name))
    onnx.save(model, path)
    return path


def noise(*shape: int) -> Feeds:
    return {"x": np.random.default_rng(1).standard_normal(shape, np.float32)}


def main() -> None:
    from huggingface_hub import hf_hub_download

    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--cpu-time", action="store_true", help="for a busy machine, under `taskset` with one core")
    arguments = parser.parse_args()
    texts = sentences(64)
    print(
        f"{len(os.sched_getaffinity(0))} threads; sentences of {min(map(len, texts))} to {max(map(len, texts))} tokens."
    )
    print("\n| Calls | ONNX Runtime, ms | Pacenote, ms | Speed-up | Relative difference |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        ranges: dict[str, list[tuple[int, ...]]] = {name: [(1, 1), (1, 32), (32, 512)] for name in padded(texts)}
        minilm = Match(Path(hf_hub_download(MINILM, "onnx/model.onnx")), ranges, scratch, arguments.cpu_time)
        peaks = []
        for name, size, count in ("one sentence", 1, 40), ("batches of 8", 8, 40), ("batches of 32", 32, 64):
            batches = [padded(texts[first : first + size]) for first in range(0, count, size)]
            minilm.compare(f"MiniLM, {name}", batches, arguments.rounds)
            peaks.append(f"| Peak MiB after {name} | {minilm.theirs.peak_mib:.0f} | {minilm.ours.peak_mib:.0f} |")
        longest = max(texts, key=len)
        firsts = [minilm.first_calls("MiniLM, 5 to 16 tokens", [padded([longest[:n]]) for n in range(4, 17)])]

        for kind, gates, cells, sides in ("LSTM", 4, 128, 2), ("LSTM", 4, 512, 1), ("GRU", 3, 256, 1):
            settings = ', direction="bidirectional"' * (sides - 1) + ", linear_before_reset=1" * (kind == "GRU")
            model = save_model(
                scratch / f"{kind}{cells}.onnx",
                f"(float[T,B,{cells}] x) => (float[T,{sides},B,{cells}] y)"
                f"{{ y = {kind}<hidden_size={cells}{settings}>(x, w, r, b) }}",
                w=(sides, gates * cells, cells),
                r=(sides, gates * cells, cells),
                b=(sides, 2 * gates * cells),
            )
            match = Match(model, {"x": [(1, 1, cells), (64, 1, cells), (512, 16, cells)]}, scratch, arguments.cpu_time)
            for batch in 1, 8:
                name = f"{'Bidirectional ' * (sides - 1)}{kind} of {cells} cells, batch {batch}"
                match.compare(name, [noise(steps, batch, cells) for steps in (23, 100, 57)], arguments.rounds)

        layers = " ".join(f"c{i} = Conv<pads=[1,1,1,1]>(x{i}, w{i}) x{i + 1} = Relu(c{i})" for i in range(16))
        model = save_model(
            scratch / "small.onnx",
            f"(float[1,32,H,W] x) => (float[1,32,H,W] x16) {{ x0 = Identity(x) {layers} }}",
            **{f"w{i}": (32, 32, 3, 3) for i in range(16)},
        )
        small = Match(model, {"x": [(1, 32, 4, 4), (1, 32, 8, 8), (1, 32, 64, 64)]}, scratch, arguments.cpu_time)
        firsts.append(
            small.first_calls("16 small convolutions, 9x9 to 9x20", [noise(1, 32, 9, n) for n in range(8, 21)])
        )

    print("\n| MiniLM's process | ONNX Runtime | Pacenote |\n|---|---|---|", *peaks, sep="\n")
    print(f"| Loading, ms | {minilm.theirs.load_ms:.0f} | {minilm.ours.load_ms:.0f} |")
    print("\n| New shapes | First call, ms | Repeated, ms | Median ratio | Worst ratio |\n|---|---|---|---|---|")
    print(*firsts, sep="\n")


if __name__ == "__main__":
    main()
