"""Speaks with a Piper voice. The text is in phonemes, as `espeak-ng -q --ipa` prints them."""

import argparse
import json
import wave
from pathlib import Path

import numpy as np

import pacenote

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("voice", type=Path, help="an .onnx file, with its .onnx.json beside it")
    parser.add_argument("phonemes")
    parser.add_argument("sound", help="the WAV file to write")
    arguments = parser.parse_args()
    config = json.loads(Path(f"{arguments.voice}.json").read_bytes())
    # The voices were trained with padding after each phoneme.
    ids = [config["phoneme_id_map"][one][0] for one in "_".join(f"^{arguments.phonemes.strip()}$")]
    inputs = {
        "input": np.array([ids], np.int64),
        "input_lengths": np.array([len(ids)], np.int64),
        "scales": np.array(
            [config["inference"][key] for key in ("noise_scale", "length_scale", "noise_w")], np.float32
        ),
    }
    samples = pacenote.build(arguments.voice, data=[inputs])(**inputs).ravel()
    with wave.open(arguments.sound, "wb") as sound:
        sound.setparams((1, 2, config["audio"]["sample_rate"], 0, "NONE", ""))
        sound.writeframes((np.clip(samples, -1, 1) * 32767).astype("<i2").tobytes())
