"""Runs fastembed on Pacenote. Needs `pip install 'pacenote[onnxruntime]' fastembed`, and downloads a model of 90 MB."""

from typing import Any

import numpy as np
from fastembed import TextEmbedding
from fastembed.common.model_description import ModelSource, PoolingType
from huggingface_hub import snapshot_download

import pacenote

MODEL = "Xenova/all-MiniLM-L6-v2"
TextEmbedding.add_custom_model(MODEL, PoolingType.MEAN, normalization=True, sources=ModelSource(hf=MODEL), dim=384)


def embedder(provider: str) -> Any:
    folder = snapshot_download(MODEL, allow_patterns=["*.json", "onnx/model.onnx"])
    return TextEmbedding(MODEL, specific_model_path=folder, providers=[provider])


if __name__ == "__main__":
    answers = ["The ferry leaves at nine.", "Knead the dough for ten minutes.", "The cat is asleep."]
    question, *candidates = embedder(pacenote.onnxruntime.register()).embed(["How do I make bread?", *answers])
    print(answers[int(np.argmax(np.array(candidates) @ question))])
