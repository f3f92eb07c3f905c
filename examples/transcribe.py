"""Writes down 30 s of English speech with Whisper as Optimum exports it. Needs `pip install transformers scipy`."""

import argparse
from pathlib import Path

import numpy as np
from scipy.io import wavfile
from scipy.signal import resample_poly
from transformers import WhisperFeatureExtractor, WhisperTokenizerFast

import pacenote

START = ["<|startoftranscript|>", "<|en|>", "<|transcribe|>", "<|notimestamps|>"]
RATE = 16000

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="with encoder_model.onnx and decoder_model_merged.onnx")
    parser.add_argument("sound", type=Path, help="a WAV file of one channel")
    arguments = parser.parse_args()
    tokenizer = WhisperTokenizerFast.from_pretrained(arguments.folder)
    rate, samples = wavfile.read(arguments.sound)
    sound = resample_poly(samples / np.abs(samples.astype(float)).max(), RATE, rate)
    features = WhisperFeatureExtractor.from_pretrained(arguments.folder)(sound, sampling_rate=RATE, return_tensors="np")

    encoder = pacenote.build(arguments.folder / "encoder_model.onnx", shapes={"input_features": (1, 80, 3000)})
    encoded = encoder(features["input_features"])
    session = pacenote.build(arguments.folder / "decoder_model_merged.onnx").session()
    ids, text = tokenizer.convert_tokens_to_ids(START), list[int]()
    while ids != [tokenizer.eos_token_id] and len(text) < 200:
        inputs = {
            "input_ids": np.array([ids]),
            "encoder_hidden_states": encoded,
            "use_cache_branch": np.array([bool(text)]),
        }
        ids = [int(session.run(inputs)["logits"][0, -1].argmax())]
        text += ids
    print(tokenizer.decode(text, skip_special_tokens=True))
