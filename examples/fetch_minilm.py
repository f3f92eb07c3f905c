"""Download all-MiniLM-L6-v2, write samples of real text for it, and print the model's path."""

import argparse
import json
import re
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
TOKENS = 64
PADDING = 0


def tokenize(text: str, vocabulary: dict[str, int]) -> list[int]:
    """BERT's WordPiece, for English: each word as its longest known pieces."""
    tokens = [vocabulary["[CLS]"]]
    for word in re.findall(r"[a-z0-9]+|[!-~]", text.lower()):
        prefix = ""
        while word:
            end = max(end for end in range(1, len(word) + 1) if prefix + word[:end] in vocabulary)
            tokens.append(vocabulary[prefix + word[:end]])
            prefix, word = "##", word[end:]
    return [*tokens[: TOKENS - 1], vocabulary["[SEP]"]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path, help="a text file: each paragraph becomes a sample")
    parser.add_argument("folder", type=Path, help="where to write the .npz files")
    arguments = parser.parse_args()

    vocabulary = json.loads(Path(hf_hub_download(REPOSITORY, "tokenizer.json")).read_bytes())["model"]["vocab"]
    paragraphs = [paragraph for paragraph in arguments.text.read_text().split("\n\n") if paragraph.strip()]
    arguments.folder.mkdir(parents=True, exist_ok=True)
    for number, paragraph in enumerate(paragraphs):
        tokens = tokenize(paragraph, vocabulary)
        ids = np.array([tokens + [PADDING] * (TOKENS - len(tokens))], np.int64)
        mask = (ids != PADDING).astype(np.int64)
        np.savez(arguments.folder / f"{number:03}.npz", input_ids=ids, attention_mask=mask, token_type_ids=0 * ids)
    print(hf_hub_download(REPOSITORY, "onnx/model.onnx"))


if __name__ == "__main__":
    main()
