#!/usr/bin/env python3
"""The time of a token in a session, beside ONNX Runtime's CPU provider on the same file and cores.

    benchmarks/decoder.py MODEL.onnx [--engine=FILE] [--context=256] [--alone]

Both read the same seeded prompt, and then ONNX Runtime's greedy tokens.
"""

import argparse
import itertools
import os
import statistics
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import onnxruntime

import pacenote

TOKENS = 32
ROUNDS = 3
PIECE = 256  # Of the prompt, in one call.


def by_hand(model: str, engine: pacenote.Engine) -> Callable[[dict[str, Any]], Any]:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = len(os.sched_getaffinity(0))
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    cache = {
        name: np.zeros((1, shape[1], 0, shape[3]), dtype) for name, dtype, shape in engine.inputs if "past" in name
    }
    wanted = ["logits", *(name.replace("past_key_values", "present") for name in cache)]

    def run(inputs: dict[str, Any]) -> Any:
        logits, *present = session.run(wanted, inputs | cache)
        cache.update(zip(list(cache), present, strict=True))
        return logits

    return run


def decode(
    run: Callable[[dict[str, Any]], Any], names: list[str], tokens: list[int], context: int
) -> tuple[float, list[int]]:
    """The median milliseconds of a token, and the best one at each step. Those extend `tokens` where it ends."""
    times, best = [], []
    for start, end in itertools.pairwise([*range(0, context, PIECE), *range(context, context + TOKENS + 1)]):
        known = {
            "input_ids": np.array([tokens[start:end]]),
            "attention_mask": np.ones((1, end), np.int64),
            "position_ids": np.arange(start, end)[None],
        }
        before = time.perf_counter()
        logits = run({name: known[name] for name in names})
        times.append(1000 * (time.perf_counter() - before))
        best.append(int(logits[0, -1].argmax()))
        if len(tokens) == end:
            tokens.append(best[-1])
    return statistics.median(times[-TOKENS:]), best


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("--engine", help="built from the model; by default it is built in FP32")
    parser.add_argument("--context", type=int, default=256)
    parser.add_argument("--alone", action="store_true", help="without ONNX Runtime, on Pacenote's own tokens")
    options = parser.parse_args()
    engine = pacenote.load(options.engine) if options.engine else pacenote.build(options.model, precision="fp32")
    session = engine.session()
    names = [info.name for info in session.inputs]
    tokens = np.random.default_rng(0).integers(100, 2000, options.context).tolist()

    def own_round() -> tuple[float, list[int]]:
        session.reset()
        return decode(lambda inputs: session.run(inputs)["logits"], names, tokens, options.context)

    if options.alone:
        print(
            f"Pacenote on {engine.backend}: {statistics.median(own_round()[0] for _ in range(ROUNDS)):.3f} ms a token."
        )
        return
    times = []
    for _ in range(ROUNDS):
        peer_time, wanted = decode(by_hand(options.model, engine), names, tokens, options.context)
        own_time, found = own_round()
        times.append((own_time, peer_time))
    ours, theirs = np.median(times, axis=0)
    print(f"Pacenote on {engine.backend}: {ours:.3f} ms a token. ONNX Runtime on the CPU: {theirs:.3f} ms.")
    print(f"{np.sum(np.equal(found, wanted))} of {len(wanted)} greedy tokens are the same.")


if __name__ == "__main__":
    main()
