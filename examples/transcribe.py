"""Transcribes up to 30 seconds of English speech with Whisper, whose decoder keeps its cache on the device.

usage: python transcribe.py SPEECH.wav [DEVICE]

The file has one channel of 16-bit samples. The model is downloaded on first use.
"""

import sys
import wave
from typing import Any

import numpy as np
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from tokenizers import Tokenizer

import planish

REPOSITORY = "Xenova/whisper-tiny"
RATE, WINDOW, HOP, BANDS, FRAMES = 16000, 400, 160, 80, 3000
MOST_TOKENS = 448


def read_speech(path: str) -> NDArray[Any]:
    with wave.open(path) as file:
        if (file.getnchannels(), file.getsampwidth()) != (1, 2):
            sys.exit(f"{path} must have one channel of 16-bit samples")
        samples = np.frombuffer(file.readframes(30 * file.getframerate()), "<i2") / 32768
        count = len(samples) * RATE // file.getframerate()
    return np.asarray(np.fft.irfft(np.fft.rfft(samples), count) * (count / len(samples)))


def mel_filters() -> NDArray[Any]:
    """Triangles of equal area on a scale that is linear up to 1 kHz, and logarithmic above."""
    step = np.log(6.4) / 27
    mels = np.linspace(0, 15 + np.log(RATE / 2000) / step, BANDS + 2)[:, None]
    edges = np.where(mels < 15, mels * 1000 / 15, 1000 * np.exp(step * (mels - 15)))
    low, middle, high, hertz = edges[:-2], edges[1:-1], edges[2:], np.fft.rfftfreq(WINDOW, 1 / RATE)
    triangles = np.minimum((hertz - low) / (middle - low), (high - hertz) / (high - middle)).clip(0)
    return np.asarray(triangles * 2 / (high - low))


def features_of(speech: NDArray[Any]) -> NDArray[Any]:
    padded = np.pad(np.pad(speech, (0, FRAMES * HOP - len(speech))), WINDOW // 2, "reflect")
    frames = np.lib.stride_tricks.sliding_window_view(padded, WINDOW)[::HOP][:FRAMES]
    power = np.abs(np.fft.rfft(frames * np.hanning(WINDOW + 1)[:-1])) ** 2
    levels = np.log10(np.maximum(mel_filters() @ power.T, 1e-10))
    return np.asarray(np.maximum(levels, levels.max() - 8)[None] / 4 + 1, np.float32)


features, device = features_of(read_speech(sys.argv[1])), (sys.argv[2:] or ["cpu"])[0]
tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json"))
encoder = planish.compile(
    hf_hub_download(REPOSITORY, "onnx/encoder_model.onnx"), device, outputs=["last_hidden_state"]
)
decoder = planish.compile(
    hf_hub_download(REPOSITORY, "onnx/decoder_model_merged.onnx"),
    device,
    outputs=["logits"],
    state={"past_key_values.*": "present.*"},
    last_position_only=["logits"],
)

heard = encoder.run({"input_features": planish.tensor(features, device)})["last_hidden_state"]
start = "<|startoftranscript|><|en|><|transcribe|><|notimestamps|>"
tokens = tokenizer.encode(start, add_special_tokens=False).ids
cache = decoder.state(MOST_TOKENS)
while len(tokens) < MOST_TOKENS and tokens[-1] != tokenizer.token_to_id("<|endoftext|>"):
    feeds = {
        "input_ids": np.array([tokens[cache.length :]]),
        "encoder_hidden_states": heard,
        "use_cache_branch": np.array([cache.length > 0]),
    }
    tokens.append(int(planish.tensor(decoder.run(feeds, cache)["logits"], "cpu").numpy().argmax()))
print(tokenizer.decode(tokens).strip())
