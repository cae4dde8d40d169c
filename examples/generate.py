"""Continues a text with a decoder whose cache stays on the device.

usage: python generate.py FOLDER "Once upon a time" [DEVICE]

FOLDER holds model.onnx and tokenizer.json, as written by
`optimum-cli export onnx --task text-generation-with-past`.
"""

import sys
from pathlib import Path

import numpy as np
from tokenizers import Tokenizer

import planish

NEW_TOKENS = 32

folder, prompt, device = Path(sys.argv[1]), sys.argv[2], (sys.argv[3:] or ["cpu"])[0]
tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
program = planish.compile(
    folder / "model.onnx", device, state={"past_key_values.*": "present.*"}, last_position_only=["logits"]
)

tokens = tokenizer.encode(prompt).ids
cache = program.state(capacity=len(tokens) + NEW_TOKENS)
for _ in range(NEW_TOKENS):
    # The first run takes the whole prompt, and each later one the last token.
    feeds = {
        "input_ids": np.array([tokens[cache.length :]]),
        "position_ids": np.arange(cache.length, len(tokens))[None],
        "attention_mask": np.ones((1, len(tokens)), np.int64),
    }
    logits = program.run({spec.name: feeds[spec.name] for spec in program.inputs}, cache)["logits"]
    tokens.append(int(logits.argmax()))
print(tokenizer.decode(tokens))
