// Operators whose weights are codes of a few bits, packed into bytes and scaled in blocks.
#include "compiler/onnx/ops/quantization.h"

namespace planish::importer {
namespace {

// The numbers that bitsandbytes' codes stand for: FP4, then NF4.
constexpr std::array<std::array<float, 16>, 2> kCodebooks{{
    {0, 1 / 192.0F, 2 / 3.0F, 1, 1 / 3.0F, 0.5F, 1 / 6.0F, 0.25F, -0.0F, -1 / 192.0F, -2 / 3.0F, -1,
     -1 / 3.0F, -0.5F, -1 / 6.0F, -0.25F},
    {-1, -0.6961928F, -0.52507305F, -0.3949175F, -0.28444138F, -0.18477343F, -0.091050036F, 0, 0.0795803F,
     0.1609302F, 0.2461123F, 0.33791524F, 0.44070983F, 0.562617F, 0.72295684F, 1},
}};

int64_t positive(const Node& node, std::string_view name, std::optional<int64_t> fallback = {}) {
  const int64_t number = node.integer(name, fallback);
  if (number < 1 || number > INT32_MAX) node.fail("attribute '", name, "' cannot be ", number);
  return number;
}

DType codeType(const Node& node) {
  const int64_t bits = node.integer("bits", 4);
  if (bits != 2 && bits != 4 && bits != 8) node.fail("attribute 'bits' is ", bits, ", but must be 2, 4 or 8");
  return bits == 2 ? DType::u2 : bits == 4 ? DType::u4 : DType::u8;
}

void requireBytes(Value packed, const Expr& count) {
  if (packed.dtype() != DType::u8) packed.graph().fail("packed codes must be uint8, not ", packed.dtype());
  packed.graph().requireEqual(product(packed.shape()), count, "the number of packed bytes does not fit");
}

// Each row along the last axis starts in a new byte, and has room for `room` codes.
Value unpackedRows(Value bytes, const Shape& shape, DType dtype, const Expr& room) {
  Shape padded = shape;
  padded.back() = roundUp(room, 8 / bitWidth(dtype));
  requireBytes(bytes, floorDiv(product(padded), 8 / bitWidth(dtype)));
  return unpacked(bytes, shape, dtype,
                  [&](const Coordinates& at) { return linearize(at, padded) * bitWidth(dtype); });
}

// Packed like the codes unless they are floats. Without any, the middle code stands for 0.
Value zeroPoints(Value given, Value scales, DType dtype) {
  if (!given) return full(scales.graph(), scales.shape(), dtype, 1 << (bitWidth(dtype) - 1));
  if (isFloat(given.dtype())) return reshape(given, scales.shape());
  return unpackedRows(given, scales.shape(), dtype, scales.size(-1));
}

Results importMatMulNBits(const Node& node) {
  if (node.flag("weight_prepacked"))
    node.fail("weights that are packed for one kind of GPU are not supported");
  const int64_t block = positive(node, "block_size");
  const Shape shape{positive(node, "N"), positive(node, "K")};
  const Expr blocks = ceilDiv(shape[1], block);
  const Value codes = unpackedRows(node.input(1), shape, codeType(node), blocks * block);
  const Value scales = reshape(node.input(2), {shape[0], blocks});
  const auto spread = [&](Value parameter) {
    const Value groups = node.optionalInput(4);
    if (!groups) return spreadOver(codes, parameter, 1, block);
    node.graph().requireAtMost(shape[1], product(groups.shape()), "g_idx is too short");
    return take(parameter, slice(reshape(groups, {-1}), 0, 0, shape[1]), 1);
  };
  const Value weights =
      dequantized(codes, spread(scales), spread(zeroPoints(node.optionalInput(3), scales, codes.dtype())),
                  scales.dtype());
  const Value y = matmul(node.input(0), transpose(weights, {1, 0}));
  const Value bias = node.optionalInput(5);
  return bias ? y + broadcastTo(bias, y.shape()) : y;
}

// Blocks run on from row to row, and the first code of a byte is its upper half.
Results importMatMulBnb4(const Node& node) {
  const int64_t kind = node.integer("quant_type");
  if (kind != 0 && kind != 1)
    node.fail("attribute 'quant_type' is ", kind, ", but must be 0 (FP4) or 1 (NF4)");
  const int64_t block = positive(node, "block_size");
  const Shape shape{positive(node, "N"), positive(node, "K")};
  requireBytes(node.input(1), ceilDiv(product(shape), 2));
  const Value codes = unpacked(node.input(1), shape, DType::u4, [&](const Coordinates& at) {
    const Expr position = linearize(at, shape);
    return floorDiv(position, 2) * 8 + (1 - mod(position, 2)) * 4;
  });
  const Value scales =
      view(reshape(node.input(2), {ceilDiv(product(shape), block)}), shape,
           [&](const Coordinates& at) { return Coordinates{floorDiv(linearize(at, shape), block)}; });
  const Value table = constant(node.graph(), DType::f32, {16},
                               {std::as_bytes(std::span(kCodebooks[kind])), nullptr, nullptr});
  const Value weights = lookUp(cast(table, scales.dtype()), codes) * scales;
  return matmul(node.input(0), node.flag("transB", true) ? transpose(weights, {1, 0}) : weights);
}

Results importGatherBlockQuantized(const Node& node) {
  Value codes = node.input(0, 1);
  const Value scales = node.input(2, codes.rank(), codes.rank());
  Value zeros = node.optionalInput(3);
  if (codes.dtype() == DType::u8) {
    Shape shape = codes.shape();
    shape.back() = shape.back() * (8 / bitWidth(codeType(node)));
    codes = unpackedRows(codes, shape, codeType(node), shape.back());
    zeros = zeroPoints(zeros, scales, codes.dtype());
  }
  const auto spread = [&](Value parameter) {
    return spreadOver(codes, parameter, node.integer("quantize_axis", 1), positive(node, "block_size", 128));
  };
  return take(dequantized(codes, spread(scales), spread(zeros), scales.dtype()), node.input(1),
              node.integer("gather_axis", 0));
}

}  // namespace

Operators packedWeightOperators() {
  return {
      {"com.microsoft.GatherBlockQuantized", 1, 4, "bits block_size gather_axis quantize_axis",
       importGatherBlockQuantized},
      {"com.microsoft.MatMulBnb4", 1, 3, "K N block_size quant_type training_mode transB", importMatMulBnb4},
      {"com.microsoft.MatMulNBits", 1, 6, "K N accuracy_level bits block_size weight_prepacked",
       importMatMulNBits,
       "Not with `weight_prepacked`. Activations are never quantised, whatever `accuracy_level` allows"},
  };
}

}  // namespace planish::importer
