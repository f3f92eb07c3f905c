#!/usr/bin/env python3
"""A token of Whisper's decoder and a sentence of Kokoro, beside ONNX Runtime in FP32 on the same cores.

    PYTHONPATH=build/python benchmarks/cpu_speech.py --whisper FOLDER --kokoro model.onnx

FOLDER is Whisper as Optimum exports it. The two take turns, and each time is the lowest of its turns.
"""

import argparse
import os
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

import pacenote

Array = np.ndarray[Any, Any]
Feeds = dict[str, Array]

ROUNDS = 5
WHISPER_START = [50258, 50259, 50359, 50363]
TOKENS = 40


def peer(model: Path) -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = len(os.sched_getaffinity(0))
    options.log_severity_level = 3
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def report(name: str, turns: list[tuple[float, float]], check: str) -> None:
    ours, theirs = np.min(turns, axis=0) * 1e3
    print(f"| {name} | {ours:.2f} | {theirs:.2f} | {theirs / ours:.2f} | {check} |", flush=True)


def with_cache(session: Any) -> Callable[[Feeds], Array]:
    """A merged decoder gives an empty output for a cache that is to stay as it is."""
    ports = [port for port in session.get_inputs() if port.name.startswith("past")]
    cache = {port.name: np.zeros((1, port.shape[1], 0, port.shape[3]), np.float32) for port in ports}
    wanted = ["logits", *(name.replace("past_key_values", "present") for name in cache)]

    def run(feeds: Feeds) -> Array:
        logits, *present = session.run(wanted, feeds | cache)
        cache.update({name: array for name, array in zip(cache, present, strict=True) if array.size})
        return np.asarray(logits)

    return run


def decode(run: Callable[[Feeds], Array], encoded: Array) -> tuple[float, Array]:
    """The median seconds of a token, and the logits after each of some seeded ones."""
    times, logits = [], []
    for step, ids in enumerate([WHISPER_START, *np.random.default_rng(0).integers(200, 9000, (TOKENS, 1))]):
        feeds = {
            "input_ids": np.array([ids]),
            "encoder_hidden_states": encoded,
            "use_cache_branch": np.array([step > 0]),
        }
        start = time.perf_counter()
        logits.append(run(feeds)[0, -1])
        times.append(time.perf_counter() - start)
    return statistics.median(times[1:]), np.array(logits)


def whisper(folder: Path) -> None:
    features = np.random.default_rng(0).uniform(-1, 1, (1, 80, 3000)).astype(np.float32)
    (encoded,) = peer(folder / "encoder_model.onnx").run(None, {"input_features": features})
    model = folder / "decoder_model_merged.onnx"
    theirs, ours = peer(model), pacenote.build(model, backend="cpu").session()
    turns = []
    for _ in range(ROUNDS):
        ours.reset()
        own_time, found = decode(lambda feeds: ours.run(feeds)["logits"], encoded)
        peer_time, wanted = decode(with_cache(theirs), encoded)
        turns.append((own_time, peer_time))
    error = np.linalg.norm(found - wanted) / np.linalg.norm(wanted)
    if not error < 1e-4:
        raise SystemExit(f"Whisper's logits differ from ONNX Runtime's by {error:.1e}.")
    report("Whisper's decoder, a token", turns, f"logits within {error:.0e}")


def spectral_change(sound: Array, other: Array) -> float:
    first, second = (np.abs(np.fft.rfft(x.ravel()[: x.size // 512 * 512].reshape(-1, 512))) for x in (sound, other))
    return float(np.linalg.norm(first - second) / np.linalg.norm(second))


def kokoro(model: Path) -> None:
    """With a made-up voice rounding changes the sound, so the error is set beside that of a nudge to the voice."""
    random = np.random.default_rng(0)
    style = (random.standard_normal((1, 256)) / 10).astype(np.float32)
    ids = np.array([[0, *random.integers(43, 69, 18), 0]])
    feeds = {"input_ids": ids, "style": style, "speed": np.ones(1, np.float32)}
    theirs = peer(model)
    ours = pacenote.build(model, backend="cpu", shapes={"input_ids": ids.shape}, data=[feeds])
    turns = []
    for _ in range(ROUNDS):
        start = time.perf_counter()
        (found,) = ours.run(feeds).values()
        middle = time.perf_counter()
        (wanted,) = theirs.run(None, feeds)
        turns.append((middle - start, time.perf_counter() - middle))
    if found.shape != wanted.shape:
        raise SystemExit(f"Kokoro gives {found.size} samples, and {wanted.size} in ONNX Runtime.")
    (nudged,) = theirs.run(None, feeds | {"style": style * np.float32(1 + 1e-6)})
    changes = f"{spectral_change(found, wanted):.0%}; a nudge of 1e-6, {spectral_change(nudged, wanted):.0%}"
    report(f"Kokoro, {found.size / 24000:.1f} s of sound", turns, f"spectrogram within {changes}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--whisper", type=Path)
    parser.add_argument("--kokoro", type=Path)
    options = parser.parse_args()
    pacenote.set_log_level("warning")
    print("| Call | Pacenote, ms | ONNX Runtime, ms | Speed-up | Against ONNX Runtime |\n|---|---|---|---|---|")
    if options.whisper:
        whisper(options.whisper)
    if options.kokoro:
        kokoro(options.kokoro)


if __name__ == "__main__":
    main()
