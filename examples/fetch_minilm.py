"""Download all-MiniLM-L6-v2, write samples of real text for it, and print the model's path."""

import argparse
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
TOKENS = 64


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path, help="a text file: each paragraph becomes a sample")
    parser.add_argument("folder", type=Path, help="where to write the .npz files")
    arguments = parser.parse_args()

    tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json"))
    tokenizer.enable_truncation(TOKENS)
    tokenizer.enable_padding(length=TOKENS)
    paragraphs = [paragraph for paragraph in arguments.text.read_text().split("\n\n") if paragraph.strip()]
    arguments.folder.mkdir(parents=True, exist_ok=True)
    for number, encoding in enumerate(tokenizer.encode_batch(paragraphs)):
        np.savez(
            arguments.folder / f"{number:03}.npz",
            input_ids=np.array([encoding.ids], np.int64),
            attention_mask=np.array([encoding.attention_mask], np.int64),
            token_type_ids=np.array([encoding.type_ids], np.int64),
        )
    print(hf_hub_download(REPOSITORY, "onnx/model.onnx"))


if __name__ == "__main__":
    main()
