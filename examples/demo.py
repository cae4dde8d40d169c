"""Embeds sentences with MiniLM, compiled by planish, and times it beside ONNX Runtime.

Usage: demo.py [SENTENCE...]
"""

import os
import statistics
import sys
import time
import timeit
from collections.abc import Callable

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from tokenizers import Tokenizer

import planish

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
SENTENCES = [
    "The cat fell asleep on the warm windowsill.",
    "A kitten is napping in the sun.",
    "The central bank raised interest rates again.",
    "Borrowing money has become more expensive this year.",
]


def tokenize(sentences: list[str]) -> dict[str, NDArray[np.int64]]:
    tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json"))
    tokenizer.enable_padding()
    encodings = tokenizer.encode_batch(sentences)
    return {
        "input_ids": np.array([encoding.ids for encoding in encodings]),
        "attention_mask": np.array([encoding.attention_mask for encoding in encodings]),
        "token_type_ids": np.array([encoding.type_ids for encoding in encodings]),
    }


def print_similarities(sentences: list[str], tokens: NDArray[np.float32], mask: NDArray[np.int64]) -> None:
    """A sentence's embedding is the direction of the sum of its tokens' vectors."""
    embeddings = np.einsum("stw,st->sw", tokens, mask)
    embeddings /= np.linalg.norm(embeddings, axis=1, keepdims=True)
    print("\nCosine similarities:")
    for sentence, row in zip(sentences, embeddings @ embeddings.T, strict=True):
        print(*(f"{similarity:5.2f}" for similarity in row), "", sentence)


def median_milliseconds(run: Callable[[], object]) -> float:
    time.sleep(0.3)  # Lets the other engine's threads stop spinning.
    return statistics.median(timeit.repeat(run, number=1, repeat=50)) * 1e3


def main(sentences: list[str]) -> None:
    path = hf_hub_download(REPOSITORY, "onnx/model.onnx")
    feeds = tokenize(sentences)
    threads = len(os.sched_getaffinity(0))

    start = time.perf_counter()
    program = planish.compile(path, threads=threads)
    print(f"Compiled {REPOSITORY} in {time.perf_counter() - start:.1f} s")
    tokens = program.run(feeds)["last_hidden_state"]
    print_similarities(sentences, tokens, feeds["attention_mask"])

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(path, options)
    (expected,) = session.run(None, feeds)
    error = np.linalg.norm(tokens - expected) / np.linalg.norm(expected)
    print(f"\nOne batch of {len(sentences)} x {tokens.shape[1]} tokens, on {threads} threads:")
    print(f"  planish       {median_milliseconds(lambda: program.run(feeds)):6.2f} ms")
    print(f"  ONNX Runtime  {median_milliseconds(lambda: session.run(None, feeds)):6.2f} ms")
    print(f"Their outputs differ by {error:.1e} in relative norm.")


if __name__ == "__main__":
    main(sys.argv[1:] or SENTENCES)
