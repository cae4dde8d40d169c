"""Decoders with a cache, beside ONNX Runtime: agreement over a generation, and the time of one token."""

import shutil
import statistics
import time
from argparse import Namespace
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import planish

from .accuracy import TOLERANCES, relative_error
from .engines import onnxruntime_session, openvino_model
from .hardware import device_name
from .hub import download
from .model_files import write_whole
from .pretrained import load
from .report import print_row
from .scores import PEERS, Score
from .workloads import Arrays

PROMPT = 16
PAST, PRESENT = "past_key_values.", "present."
COMPILE_OPTIONS: dict[str, Any] = {
    "cache": False,  # Of compiled programs, which would hide the time of compiling.
    "outputs": ["logits"],
    "state": {PAST + "*": PRESENT + "*"},
    "last_position_only": ["logits"],
}
# With the length of the encoder's output.
MODELS = {"gpt2": 0, "smollm2": 0, "t5": 128, "whisper": 1500}

# From the new tokens and the number of earlier ones to the last position's logits.
Step = Callable[[NDArray[Any], int], NDArray[Any]]


@dataclass(frozen=True)
class Decoder:
    """Whisper's merged decoder is taken as it is published."""

    name: str
    pretrained: bool

    def write(self, path: Path) -> None:
        if self.pretrained and self.name == "whisper":
            shutil.copyfile(download("Xenova/whisper-tiny", "onnx/decoder_model_merged.onnx"), path)
            return
        from .decoder_export import export_decoder

        export_decoder(load(self.name, self.pretrained), path)


def tokens_for(generated: int) -> NDArray[Any]:
    return np.random.default_rng(0).integers(100, 1000, (1, PROMPT + generated))


def inputs_of(program: planish.Program, source_length: int) -> Callable[[NDArray[Any], int], Arrays]:
    def made_up(shape: Sequence[int]) -> NDArray[Any]:
        sizes = [1, *(size if size >= 0 else source_length for size in shape[1:])]
        return np.random.default_rng(0).standard_normal(sizes, np.float32)

    encoded = ("encoder_hidden_states", "encoder_key_values.")
    source = {spec.name: made_up(spec.shape) for spec in program.inputs if spec.name.startswith(encoded)}

    names = [spec.name for spec in program.inputs]
    makers: dict[str, Callable[[NDArray[Any], int], NDArray[Any]]] = {
        "input_ids": lambda ids, past: ids,
        "attention_mask": lambda ids, past: np.ones((1, past + ids.shape[1]), np.int64),
        "position_ids": lambda ids, past: np.arange(past, past + ids.shape[1])[None],
        "encoder_attention_mask": lambda ids, past: np.ones((1, source_length), np.int64),
        "use_cache_branch": lambda ids, past: np.array([past > 0]),
    }

    def inputs(ids: NDArray[Any], past: int) -> Arrays:
        return {name: source[name] if name in source else makers[name](ids, past) for name in names}

    return inputs


def planish_step(
    program: planish.Program, inputs: Callable[[NDArray[Any], int], Arrays], capacity: int
) -> Step:
    state = program.state(capacity)
    return lambda ids, past: program.run(inputs(ids, past), state)["logits"]


def peer_step(peer: str, path: Path, threads: int, inputs: Callable[[NDArray[Any], int], Arrays]) -> Step:
    session = onnxruntime_session(path, threads)
    cache = {
        spec.name: np.zeros((1, spec.shape[1], 0, spec.shape[3]), np.float32)
        for spec in session.get_inputs()
        if spec.name.startswith(PAST)
    }
    wanted = ["logits", *(name.replace(PAST, PRESENT) for name in cache)]
    request = peer == "openvino" and openvino_model(path, threads, "f32", "LATENCY").create_infer_request()

    def run(feeds: Arrays) -> Any:
        if not request:
            return session.run(wanted, feeds)
        results = request.infer(feeds, share_inputs=True)
        return [results[name] for name in wanted]

    def step(ids: NDArray[Any], past: int) -> NDArray[Any]:
        logits, *presents = run(inputs(ids, past) | cache)
        # A merged decoder gives an empty tensor for what stays as it is.
        cache.update({name: new for name, new in zip(cache, presents, strict=True) if new.size})
        return np.asarray(logits[:, -1:])

    return step


def generate(step: Step, tokens: NDArray[Any]) -> tuple[list[NDArray[Any]], float]:
    """Every step's logits, and the median seconds of a token."""
    latest, seconds = step(tokens[:, :PROMPT], 0), []
    # Kept apart, so that an engine can use the same memory again, as it would for a user.
    logits = np.repeat(latest[None], 1 + tokens.shape[1] - PROMPT, 0)
    for past in range(PROMPT, tokens.shape[1]):
        start = time.perf_counter()
        latest = step(tokens[:, past : past + 1], past)
        seconds.append(time.perf_counter() - start)
        logits[1 + past - PROMPT] = latest
    return list(logits), statistics.median(seconds)


def measure(name: str, form: str, options: Namespace) -> bool:
    path = options.folder / f"{name}.{'random' if options.random else 'decoder'}.onnx"
    if not path.exists():
        write_whole(Decoder(name, pretrained=not options.random), path)
    if form != "f32":
        from .narrow_forms import narrow_file

        path = narrow_file(path, form, [])
    start = time.perf_counter()
    program = planish.compile(
        path, options.device, precision=options.precision, threads=options.threads, **COMPILE_OPTIONS
    )
    compile_seconds = time.perf_counter() - start
    tokens, inputs = tokens_for(options.tokens), inputs_of(program, MODELS[name])
    logits, seconds = generate(planish_step(program, inputs, tokens.shape[1]), tokens)
    peers = {peer: generate(peer_step(peer, path, options.threads, inputs), tokens) for peer in options.peers}
    error = relative_error(logits, peers[options.peers[0]][0])
    score = Score(f"{name}, {form}", {"planish": seconds} | {peer: peers[peer][1] for peer in peers})
    options.scores.append(score)
    print_row(f"{name} {form}", [*score.cells(), f"{error:.1e}", f"{compile_seconds:.1f}"])
    return error <= TOLERANCES[options.precision]


def main(options: Namespace) -> bool:
    print(f"{device_name(options.device)}, {options.threads} threads. Median times for a token.")
    print_row("model", ["planish", *PEERS.values(), "vs best peer", "error", "compile (s)"])
    agreed = [measure(name, form, options) for name in options.models for form in options.forms]
    return all(agreed)
