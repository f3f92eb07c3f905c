"""Writes down 30 s of English speech with Whisper as Optimum exports it. Needs `pip install transformers`."""

import argparse
import wave
from pathlib import Path

import numpy as np
from transformers import WhisperFeatureExtractor, WhisperTokenizerFast

import pacenote

START = ["<|startoftranscript|>", "<|en|>", "<|transcribe|>", "<|notimestamps|>"]
RATE = 16000

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="with encoder_model.onnx and decoder_model_merged.onnx")
    parser.add_argument("sound", type=Path, help="a 16-bit WAV file")
    arguments = parser.parse_args()
    tokenizer = WhisperTokenizerFast.from_pretrained(arguments.folder)
    with wave.open(str(arguments.sound)) as file:
        if file.getsampwidth() != 2:
            parser.error("The sound must have 16 bits a sample.")
        samples = np.frombuffer(file.readframes(file.getnframes()), "<i2").reshape(-1, file.getnchannels()).mean(1)
        ratio = RATE / file.getframerate()
    sound = np.fft.irfft(np.fft.rfft(samples), int(len(samples) * ratio)) * ratio / 32768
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
