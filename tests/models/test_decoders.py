"""Whisper as it is published, and the examples that generate with a cache."""

import subprocess
import sys
from argparse import Namespace

import onnx
from tokenizers import Tokenizer, models, pre_tokenizers

from bench import decode


def printed(pytestconfig, example, *arguments):
    return subprocess.check_output(
        [sys.executable, pytestconfig.rootpath / "examples" / example, *arguments], text=True
    )


def test_whispers_merged_decoder_agrees_with_onnx_runtime(tmp_path):
    settings = {"device": "cpu", "threads": 1, "tokens": 20, "precision": "f32", "random": False}
    options = Namespace(folder=tmp_path, scores=[], peers=["onnxruntime"], **settings)
    assert decode.measure("whisper", "f32", options)


def test_the_transcription_example(pytestconfig, tmp_path):
    speech = tmp_path / "speech.wav"
    subprocess.check_call(["espeak-ng", "-s", "140", "-w", speech, "Good morning. We are going to the park."])
    assert "going to the park" in printed(pytestconfig, "transcribe.py", speech)


def test_the_generation_example(pytestconfig, tmp_path):
    # The next word is the sum of all so far, modulo 5. It is wrong unless the cache holds each just once.
    model = onnx.parser.parse_model("""
        <ir_version: 9, opset_import: ["": 18]>
        sums (int64[1, new] input_ids, int64[1, old] past) => (float[1, 1, 5] logits, int64[1, all] present)
        <int64 five = {5}, float[2] levels = {0, 1}> {
            present = Concat<axis = 1>(past, input_ids)
            total = ReduceSum(present)
            word = Mod(total, five)
            logits = OneHot(word, five, levels)
        }
    """)
    for old, new in [("past", "past_key_values.0"), ("present", "present.0")]:
        for value in [*model.graph.input, *model.graph.output]:
            value.name = new if value.name == old else value.name
        for names in [names for node in model.graph.node for names in (node.input, node.output)]:
            names[:] = [new if name == old else name for name in names]
    onnx.save(model, tmp_path / "model.onnx")
    tokenizer = Tokenizer(models.WordLevel({word: i for i, word in enumerate("abcde")}, "a"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    assert printed(pytestconfig, "generate.py", tmp_path, "b c").startswith("b c d b c e d b c e ")
