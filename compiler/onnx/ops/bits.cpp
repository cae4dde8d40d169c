// The operators that look at the bits of elements.
#include <bit>

#include "compiler/onnx/operators.h"

namespace planish::importer {
namespace {

// Each group of digits is one number of `width` bits.
struct Packing {
  std::vector<Expr> powers{1};
  int64_t radix;
  int width = 0;

  explicit Packing(const Node& node)
      : radix(node.has("bits") ? int64_t{1} << std::clamp<int64_t>(node.integer("bits"), 0, 9)
                               : node.integer("radix")) {
    const int64_t digits = node.has("bits") ? 1 : node.integer("group_size");
    if (radix < 2 || radix > 256 || digits < 1 || (node.has("bits") && node.has("radix")))
      node.fail("it needs 1 to 8 bits, or else a radix of 2 to 256 and a positive group size");
    int64_t limit = radix;
    while (std::ssize(powers) < digits) {
      powers.emplace_back(limit);
      if (llvm::MulOverflow(limit, radix, limit)) node.fail("a group does not fit into 63 bits");
    }
    width = std::bit_width(static_cast<uint64_t>(limit - 1));
  }

  int64_t digits() const { return std::ssize(powers); }
  Value placeValues(Graph& graph) const { return fromElements(graph, {digits()}, powers); }
};

// The last two axes as one, cut or filled with zeros to `length`.
Value joinedTo(Value x, const Expr& length) {
  Shape shape(x.shape().begin(), x.shape().end() - 1);
  shape.back() = shape.back() * x.size(-1);
  Shape after(shape.size());
  after.back() = length - shape.back();
  return pad(reshape(x, shape), Shape(shape.size()), after);
}

// The same, but as `count` rows of `size`.
Value regrouped(Value x, const Expr& count, int64_t size) {
  Shape shape(x.shape().begin(), x.shape().end() - 2);
  shape.insert(shape.end(), {count, size});
  return reshape(joinedTo(x, count * size), shape);
}

// Reads numbers of `from` bits along the last axis as `count` numbers of `to` bits.
Value repacked(Value x, int from, int to, const Expr& count) {
  const Value bits = apply(ScalarOp::shiftRight, {unsqueeze(x, {-1}), countTo(x.graph(), from)}) & 1;
  return reduce(Reduction::sum,
                apply(ScalarOp::shiftLeft, {regrouped(bits, count, to), countTo(x.graph(), to)}), {-1});
}

int wordBits(const Node& node, DType words) {
  if (words != DType::u8 && words != DType::u32) node.fail("words are uint8 or uint32, not ", words);
  return 8 * byteWidth(words);
}

Results importPack(const Node& node) {
  const Packing packing(node);
  const int64_t axis = node.integer("axis", -1);
  const DType words = node.dtype("output_type", DType::u8);
  const Value digits = moveAxis(cast(node.input(0, 1), DType::i64), axis, -1);
  const Expr groups = ceilDiv(digits.size(-1), packing.digits());
  const Value codes = reduce(
      Reduction::sum,
      regrouped(unsqueeze(digits, {-1}), groups, packing.digits()) * packing.placeValues(node.graph()), {-1});
  const int bits = wordBits(node, words);
  return moveAxis(cast(repacked(codes, packing.width, bits, ceilDiv(groups * packing.width, bits)), words),
                  -1, axis);
}

Results importUnpack(const Node& node) {
  const Packing packing(node);
  const int64_t axis = node.integer("axis", -1);
  const int bits = wordBits(node, node.input(0).dtype());
  const Expr count = node.sizeInput(1);
  const Expr groups = ceilDiv(count, packing.digits());
  const Value words = moveAxis(cast(node.input(0, 1), DType::i64), axis, -1);
  node.graph().requireEqual(words.size(-1), ceilDiv(groups * packing.width, bits),
                            "the words do not fit the count");
  const Value codes = unsqueeze(repacked(words, bits, packing.width, groups), {-1});
  const Value digits = apply(ScalarOp::rem, {codes / packing.placeValues(node.graph()), packing.radix});
  return moveAxis(cast(joinedTo(digits, count), DType::u8), -1, axis);
}

}  // namespace

Operators bitOperators() {
  return {
      {"BitCast", 26, 1, "to",
       [](const Node& node) -> Results { return bitcast(node.input(0), node.dtype("to")); }},
      {"Pack", 29, 1, "axis bits group_size output_type radix", importPack},
      {"Unpack", 29, 2, "axis bits group_size radix", importUnpack},
  };
}

}  // namespace planish::importer
