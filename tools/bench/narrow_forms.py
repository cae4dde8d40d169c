"""Makes the quantised and half-precision forms that model hubs offer, with ONNX Runtime's own tools."""

import logging
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

import onnx
from onnx import version_converter
from onnxruntime import quantization
from onnxruntime.quantization import QuantType
from onnxruntime.quantization.matmul_bnb4_quantizer import MatMulBnb4Quantizer
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer
from onnxruntime.transformers.float16 import convert_float_to_float16
from onnxruntime.transformers.onnx_model import OnnxModel

from .workloads import Arrays

PER_CHANNEL_OPSET = 13

# From a float32 file to a new one. The inputs are for calibration.
Maker = Callable[[Path, Path, list[Arrays]], None]


def dynamic(weights: QuantType, source: Path, target: Path, _: list[Arrays]) -> None:
    quantization.quantize_dynamic(source, target, weight_type=weights)


class Calibration(quantization.CalibrationDataReader):
    def __init__(self, samples: Iterable[Arrays]) -> None:
        self.samples = iter(samples)

    def get_next(self) -> Arrays | None:
        return next(self.samples, None)


def qdq(source: Path, target: Path, samples: list[Arrays]) -> None:
    # A range that covers an attention mask would leave no precision for the scores that it is added to.
    has_mask = "attention_mask" in samples[0]
    model = onnx.load(source)
    if model.opset_import[0].version < PER_CHANNEL_OPSET:
        model = version_converter.convert_version(model, PER_CHANNEL_OPSET)
    quantization.quantize_static(
        model,
        target,
        Calibration(samples),
        op_types_to_quantize=["MatMul", "Gemm"] if has_mask else None,
        per_channel=True,
        activation_type=QuantType.QUInt8,
        extra_options={"MatMulConstBOnly": True},
    )


def halved(model: onnx.ModelProto) -> onnx.ModelProto:
    # A decoder's cache becomes float16 too.
    ports = [value.name for value in [*model.graph.input, *model.graph.output]]
    kept = [name for name in ports if not name.startswith(("past_key_values.", "present."))]
    half = OnnxModel(convert_float_to_float16(model, keep_io_types=kept, disable_shape_infer=False))
    half.topological_sort()
    sorted_model: onnx.ModelProto = half.model
    return sorted_model


def in_four_bits(source: Path) -> onnx.ModelProto:
    quantizer = MatMulNBitsQuantizer(onnx.load(source), block_size=32, is_symmetric=True)
    quantizer.process()
    model: onnx.ModelProto = quantizer.model.model
    return model


def bnb4(source: Path, target: Path, _: list[Arrays]) -> None:
    quantizer = MatMulBnb4Quantizer(onnx.load(source), MatMulBnb4Quantizer.NF4, block_size=64)
    quantizer.process()
    onnx.save(quantizer.model.model, target)


FORMS: dict[str, Maker] = {
    "int8": partial(dynamic, QuantType.QInt8),
    "uint8": partial(dynamic, QuantType.QUInt8),
    "qdq": qdq,
    "fp16": lambda source, target, _: onnx.save(halved(onnx.load(source)), target),
    "q4": lambda source, target, _: onnx.save(in_four_bits(source), target),
    "q4f16": lambda source, target, _: onnx.save(halved(in_four_bits(source)), target),
    "bnb4": bnb4,
}


def narrow_file(source: Path, form: str, samples: list[Arrays]) -> Path:
    """Makes it beside the source, unless it is there already."""
    target = source.with_stem(f"{source.stem}_{form}")
    if not target.exists():
        logging.disable(logging.WARNING)
        unfinished = target.with_suffix(".partial")
        FORMS[form](source, unfinished, samples)
        unfinished.rename(target)
    return target
