"""The provider for ONNX Runtime: what it adds to a call, and fastembed on it beside ONNX Runtime's own CPU provider.

Rounds alternate between the two sides, and the fastest round of each counts. Both compute in FP32.
"""

import argparse
import codecs
import contextlib
import io
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx

import pacenote


def fastest(sides: list[Callable[[], Any]], rounds: int, pause: float = 0) -> list[float]:
    """In seconds. The pause lets the other side's threads stop spinning."""
    best = [float("inf")] * len(sides)
    for _ in range(rounds):
        for number, side in enumerate(sides):
            time.sleep(pause)
            start = time.perf_counter()
            side()
            best[number] = min(best[number], time.perf_counter() - start)
    return best


def time_one_call() -> None:
    text = '<ir_version: 8, opset_import: ["": 18]> g (float[1, 64] x) => (float[1, 64] y) { y = Softmax(x) }'
    feed = {"x": np.linspace(0, 1, 64, dtype="f")[None]}
    with tempfile.NamedTemporaryFile(suffix=".onnx") as file:
        onnx.save(onnx.parser.parse_model(text), file.name)
        engine, session = pacenote.build(file.name), pacenote.onnxruntime.session(file.name)
    session.disable_fallback()
    np.testing.assert_array_equal(session.run(None, feed)[0], engine.run(feed)["y"])
    calls = range(200)
    ours, hosted = fastest(
        [lambda: [engine.run(feed) for _ in calls], lambda: [session.run(None, feed) for _ in calls]], 30
    )
    microseconds = 1e6 / len(calls)
    print(f"A call on {engine.backend}: {ours * microseconds:.1f} us, and {hosted * microseconds:.1f} in a session")


def sentences() -> list[str]:
    """The Zen of Python, in runs of one to six lines."""
    with contextlib.redirect_stdout(io.StringIO()):
        import this
    lines = codecs.decode(this.s, "rot13").splitlines()[2:]
    return [" ".join(lines[start : start + count]) for start in range(16) for count in (1, 2, 4, 6)]


def time_fastembed(rounds: int) -> None:
    sys.path.append(str(Path(__file__).resolve().parents[1] / "examples"))
    from embed_sentences import embedder

    texts = sentences()
    models = [embedder("CPUExecutionProvider"), embedder(pacenote.onnxruntime.register())]
    for batch in 1, 32:

        def embed(model: Any, batch: int = batch) -> Any:
            return np.array(list(model.embed(texts, batch_size=batch)))

        cosine = (embed(models[0]) * embed(models[1])).sum(1).min()
        assert cosine > 0.9999 and models[1].model.model.get_providers()[0] == pacenote.onnxruntime.PROVIDER
        theirs, ours = fastest([lambda: embed(models[0]), lambda: embed(models[1])], rounds, pause=0.2)
        print(
            f"Batches of {batch}: ONNX Runtime {len(texts) / theirs:.0f} sentences/s, "
            f"Pacenote {len(texts) / ours:.0f}, {theirs / ours:.2f}x; least cosine {cosine:.6f}"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=7, help="Of fastembed. 0 leaves it out, and needs no download.")
    rounds = parser.parse_args().rounds
    pacenote.set_log_level("warning")
    time_one_call()
    if rounds:
        time_fastembed(rounds)
