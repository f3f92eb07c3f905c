#!/usr/bin/env python3
"""Whisper, Piper and Kokoro, from Python, beside ONNX Runtime's CPU provider in FP32 on the same cores.

    PYTHONPATH=build/python benchmarks/speech.py --whisper FOLDER --piper VOICE.onnx --kokoro model.onnx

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
Options = dict[str, Any]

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


def in_turns(ours: pacenote.Engine, theirs: Any, feeds: Feeds) -> tuple[list[tuple[float, float]], Array, Array]:
    """The seconds of each side's calls, and each side's first output."""
    turns = []
    for _ in range(ROUNDS):
        start = time.perf_counter()
        found, *_ = ours.run(feeds).values()
        middle = time.perf_counter()
        wanted, *_ = theirs.run(None, feeds)
        turns.append((middle - start, time.perf_counter() - middle))
    if found.shape != wanted.shape:
        raise SystemExit(f"The output has {found.size} numbers, and {wanted.size} in ONNX Runtime.")
    return turns, found, wanted


def checked_error(found: Array, wanted: Array, options: Options) -> str:
    error = np.linalg.norm(found - wanted) / np.linalg.norm(wanted)
    if not error < (1e-4 if options == {"backend": "cpu", "precision": "fp32"} else 2e-2):
        raise SystemExit(f"The output differs from ONNX Runtime's by {error:.1e}.")
    return f"within {error:.0e}"


def whisper(folder: Path, options: Options) -> None:
    feeds = {"input_features": np.random.default_rng(0).uniform(-1, 1, (1, 80, 3000)).astype(np.float32)}
    model = folder / "encoder_model.onnx"
    turns, found, encoded = in_turns(pacenote.build(model, data=[feeds], **options), peer(model), feeds)
    report("Whisper's encoder, 30 s of sound", turns, checked_error(found, encoded, options))
    model = folder / "decoder_model_merged.onnx"
    theirs, ours = peer(model), pacenote.build(model, **options).session()
    turns = []
    for _ in range(ROUNDS):
        ours.reset()
        own_time, found = decode(lambda feeds: ours.run(feeds)["logits"], encoded)
        peer_time, wanted = decode(with_cache(theirs), encoded)
        turns.append((own_time, peer_time))
    report("Whisper's decoder, a token", turns, checked_error(found, wanted, options))


def spectral_change(sound: Array, other: Array) -> float:
    first, second = (np.abs(np.fft.rfft(x.ravel()[: x.size // 512 * 512].reshape(-1, 512))) for x in (sound, other))
    return float(np.linalg.norm(first - second) / np.linalg.norm(second))


def piper(model: Path, options: Options) -> None:
    """With its noise turned down to nothing, both sides should say the same."""
    ids = np.zeros((1, 101), np.int64)
    ids[0, ::2] = [1, *np.random.default_rng(0).integers(14, 39, 49), 2]
    feeds = {"input": ids, "input_lengths": np.array([ids.size]), "scales": np.array([0, 1, 0], np.float32)}
    turns, found, wanted = in_turns(pacenote.build(model, data=[feeds], **options), peer(model), feeds)
    change = spectral_change(found, wanted)
    if not change < 0.1:
        raise SystemExit(f"Piper's spectrogram differs from ONNX Runtime's by {change:.0%}.")
    report(f"Piper, {found.size / 22050:.1f} s of sound", turns, f"spectrogram within {change:.0e}")


def kokoro(model: Path, options: Options) -> None:
    """With a made-up voice rounding changes the sound, so the error is set beside that of a nudge to the voice."""
    random = np.random.default_rng(0)
    style = (random.standard_normal((1, 256)) / 10).astype(np.float32)
    ids = np.array([[0, *random.integers(43, 69, 18), 0]])
    feeds = {"input_ids": ids, "style": style, "speed": np.ones(1, np.float32)}
    theirs = peer(model)
    ours = pacenote.build(model, shapes={"input_ids": ids.shape}, data=[feeds], **options)
    turns, found, wanted = in_turns(ours, theirs, feeds)
    (nudged,) = theirs.run(None, feeds | {"style": style * np.float32(1 + 1e-6)})
    changes = f"{spectral_change(found, wanted):.0%}; a nudge of 1e-6, {spectral_change(nudged, wanted):.0%}"
    report(f"Kokoro, {found.size / 24000:.1f} s of sound", turns, f"spectrogram within {changes}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for measure in whisper, piper, kokoro:
        parser.add_argument(f"--{measure.__name__}", type=Path)
    parser.add_argument("--backend", default="cpu")
    parser.add_argument("--precision", default="fp32")
    given = vars(parser.parse_args())
    pacenote.set_log_level("warning")
    print("| Call | Pacenote, ms | ONNX Runtime, ms | Speed-up | Against ONNX Runtime |\n|---|---|---|---|---|")
    for measure in whisper, piper, kokoro:
        if given[measure.__name__]:
            measure(given[measure.__name__], {name: given[name] for name in ("backend", "precision")})


if __name__ == "__main__":
    main()
