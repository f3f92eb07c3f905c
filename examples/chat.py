"""Answers with a language model from ONNX Runtime GenAI's builder or Optimum. Needs `pip install tokenizers`."""

import argparse
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from tokenizers import Tokenizer

import pacenote

TURN = "<|im_start|>user\n{}<|im_end|>\n<|im_start|>assistant\n"  # ChatML, as SmolLM2 and Qwen use it.
END = "<|im_end|>"


def greedy_tokens(session: pacenote.Session, prompt: list[int], count: int) -> Iterator[int]:
    ids, seen = prompt, 0
    for _ in range(count):
        known = {
            "input_ids": np.array([ids], np.int64),
            "attention_mask": np.ones((1, seen + len(ids)), np.int64),
            "position_ids": np.arange(seen, seen + len(ids), dtype=np.int64)[None],
        }
        logits = session.run({info.name: known[info.name] for info in session.inputs})["logits"]
        seen += len(ids)
        ids = [int(logits[0, -1].argmax())]
        yield ids[0]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="with model.onnx and tokenizer.json")
    parser.add_argument("question")
    arguments = parser.parse_args()
    tokenizer = Tokenizer.from_file(str(arguments.folder / "tokenizer.json"))
    engine = pacenote.build(arguments.folder / "model.onnx")
    answer = []
    for token in greedy_tokens(engine.session(), tokenizer.encode(TURN.format(arguments.question)).ids, 200):
        if token == tokenizer.token_to_id(END):
            break
        answer.append(token)
    print(tokenizer.decode(answer))
