// Finds products of quantised operands, whether the file spells them with integer operators or dequantises
// first.
//
// The sum of (a - y) * (b - z) over a depth K is sum(a * b) - y * sum(b) - z * (sum(a) - K * y).
#include "passes/matching.h"
#include "passes/passes.h"

namespace planish::passes {
namespace {

using ir::Coordinates;
using ir::Expr;
using ir::ScalarOp;
using ir::Value;

constexpr int kSignBit = 128;
// A longer sum may overflow 32 bits, which the float product that it stands for would not.
constexpr int64_t kLongestExactSum = INT32_MAX / (255 * 255);

bool isByte(DType dtype) { return dtype == DType::u8 || dtype == DType::i8; }

// The bytes that `value` is widened from, or null.
mlir::Value bytesBehind(mlir::Value value) {
  ir::MapOp cast = asMap(value, ScalarOp::cast);
  return cast && isByte(ir::dtypeOf(cast.getOperand(0))) ? cast.getOperand(0) : nullptr;
}

// A contraction's operand that is views and zero pads of (bytes - zero) * scale. The zero point and the scale
// broadcast to the contraction's result, and the scale may be null.
struct Quantized {
  Value operand;
  Value bytes;
  Value zero;
  Value scale;
};

class Matcher {
 public:
  Matcher(ir::Graph& graph, mlir::Value operand, size_t depthAxis)
      : graph_(graph),
        operand_(graph(operand)),
        depthAxis_(depthAxis),
        at_(ir::indicesOver(operand_.shape())),
        access_(ir::traceOperand(operand, at_)) {}

  std::optional<Quantized> match() const {
    mlir::Value value = access_.root;
    Quantized found{.operand = operand_};
    if (ir::MapOp scaled = asMap(value, ScalarOp::mul)) {
      value = scaled.getOperand(0);
      found.scale = parameter(scaled.getOperand(1));
      if (!found.scale) return std::nullopt;
    }
    ir::MapOp centered = asMap(value, ScalarOp::sub);
    const mlir::Value bytes = bytesBehind(centered ? centered.getOperand(0) : value);
    if (!bytes) return std::nullopt;
    found.bytes = graph_(bytes);
    found.zero = centered ? zeroPoint(centered.getOperand(1), found.bytes.dtype())
                          : full(graph_, {1, 1, 1}, found.bytes.dtype(), 0);
    return found.zero ? std::optional(found) : std::nullopt;
  }

 private:
  // Null unless it is the same all along the depth, and in any padding.
  Value parameter(mlir::Value value) const {
    if (const auto same = ir::knownSplat(value)) return full(graph_, {1, 1, 1}, ir::dtypeOf(value), *same);
    const ir::Access source = ir::traceViews(value, access_.coordinates);
    ir::Shape shape = operand_.shape();
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      if (llvm::none_of(source.coordinates,
                        [&](const Expr& position) { return position.dependsOn(at_[axis]); }))
        shape[axis] = 1;
      else if (axis == depthAxis_ || !access_.guards.empty())
        return {};
    }
    return view(graph_(source.root), shape, [&](const Coordinates&) { return source.coordinates; });
  }

  // Null unless the type of the bytes holds it.
  Value zeroPoint(mlir::Value value, DType dtype) const {
    if (const auto same = ir::knownSplat(value))
      return same->as(dtype).real() == same->real() ? full(graph_, {1, 1, 1}, dtype, *same) : Value();
    const mlir::Value bytes = bytesBehind(value);
    return bytes && ir::dtypeOf(bytes) == dtype ? parameter(bytes) : Value();
  }

  ir::Graph& graph_;
  Value operand_;
  size_t depthAxis_;
  Coordinates at_;
  ir::Access access_;
};

// Moves the bytes and their zero point alike, to the range of `dtype`.
void shiftTo(DType dtype, Quantized& x) {
  const auto shifted = [&](Value bytes) {
    if (bytes.dtype() == dtype) return bytes;
    return cast(bytes, dtype) + kSignBit;
  };
  x.bytes = shifted(x.bytes);
  x.zero = shifted(x.zero);
}

// The views and pads that lead to `operand`, over `root`, with the zero point in the padding.
Value rebuilt(Value operand, Value root, Value zero) {
  if (operand.mlir() == ir::operandRoot(operand.mlir())) return root;
  ir::Graph& graph = operand.graph();
  mlir::Operation* move = operand.mlir().getDefiningOp();
  const auto repeated = [&](Value source, ir::Scalar fill) {
    mlir::Operation* twin = graph.builder().clone(*move);
    twin->setOperand(0, source.mlir());
    twin->getResult(0).setType(ir::TensorType::get(graph.context(), operand.shape(), root.dtype()));
    if (auto pad = mlir::dyn_cast<ir::PadOp>(twin))
      pad.setFillAttr(fill.attribute(graph.context(), root.dtype()));
    return graph(twin->getResult(0));
  };
  const Value source = rebuilt(graph(move->getOperand(0)), root, zero);
  // A pad that only cuts may come with any zero points.
  if (!mlir::isa<ir::PadOp>(move) || ir::product(zero.shape()) != 1) return repeated(source, 0);
  if (const auto same = ir::knownSplat(zero.mlir())) return repeated(source, *same);
  const Value fill = cast(reshape(zero, {}), root.dtype());
  return repeated(source - fill, 0) + fill;
}

Value byteProduct(ir::ContractionOp product, Quantized a, Quantized b, DType lhsType) {
  ir::Graph& graph = a.bytes.graph();
  const ir::Shape& shape = ir::shapeOf(product);
  shiftTo(lhsType == DType::i8 ? DType::i8 : DType::u8, a);
  shiftTo(DType::i8, b);
  // Where there is room, a single zero point is taken out first, which leaves most elements small.
  if (lhsType == DType::i16 && ir::product(a.zero.shape()) == 1 && !isSplatOf(a.zero.mlir(), 0)) {
    a.bytes = cast(a.bytes, lhsType) - cast(reshape(a.zero, {}), lhsType);
    a.zero = full(graph, {1, 1, 1}, lhsType, 0);
  }
  const Value lhs = rebuilt(a.operand, a.bytes, a.zero);
  const Value rhs = rebuilt(b.operand, b.bytes, b.zero);
  Value sums = graph.create<ir::ContractionOp>(shape, DType::i32, lhs.mlir(), rhs.mlir(), mlir::StringAttr());

  // Spreading the factors first keeps the work in the product's kernel. Numbers are better folded.
  const auto spread = [&](Value x) { return ir::knownSplat(x.mlir()) ? x : broadcastTo(x, shape); };
  const auto totals = [](Value x, int64_t axis) {
    return reduce(ir::Reduction::sum, cast(x, DType::i32), {axis}, true);
  };
  const Value y = cast(a.zero, DType::i32);
  if (!isSplatOf(a.zero.mlir(), 0)) sums = sums - spread(y) * totals(rhs, 1);
  if (!isSplatOf(b.zero.mlir(), 0)) {
    const Value depth = fromElements(graph, {}, {lhs.size(2)}, DType::i32);
    sums = sums - spread(cast(b.zero, DType::i32)) * (totals(lhs, 2) - y * depth);
  }
  const DType dtype = ir::dtypeOf(product);
  sums = cast(sums, isHalf(dtype) ? DType::f32 : dtype);
  if (a.scale && b.scale) return cast(sums * (widened(a.scale) * widened(b.scale)), dtype);
  return cast(a.scale || b.scale ? sums * widened(a.scale ? a.scale : b.scale) : sums, dtype);
}

// A float product has the choice. It loses by bytes that must be rearranged on every run: a right operand
// that is no weight, or overlapping windows over channels that do not fill words, as an image's.
bool gainsFromBytes(ir::ContractionOp product, const Constness& isConstant) {
  constexpr int kBytesPerWord = 4;
  const ir::TensorType lhs = ir::typeOf(product.getLhs());
  const ir::TensorType root = ir::typeOf(ir::operandRoot(product.getLhs()));
  const bool hasOddWindows = typicalSize(lhs.elements()) > typicalSize(root.elements()) &&
                             lhs.shape()[2].knownDivisor() % kBytesPerWord != 0;
  return isFloat(lhs.dtype()) && !hasOddWindows && provablyAtMost(lhs.shape()[2], kLongestExactSum) &&
         isConstant.isStatic(product.getRhs());
}

}  // namespace

void narrowProducts(ir::Graph& graph, DType lhsType) {
  const Constness isConstant(graph);
  for (ir::ContractionOp product : llvm::to_vector(graph.body().getOps<ir::ContractionOp>())) {
    // What is folded runs on this machine, whose instructions may not be the target's.
    if (isConstant.isStatic(product.getLhs()) && isConstant.isStatic(product.getRhs())) continue;
    if (ir::dtypeOf(product) != DType::i32 && !gainsFromBytes(product, isConstant)) continue;
    graph.insertBefore(product);
    const auto a = Matcher(graph, product.getLhs(), 2).match();
    const auto b = a ? Matcher(graph, product.getRhs(), 1).match() : std::nullopt;
    if (b) product.replaceAllUsesWith(byteProduct(product, *a, *b, lhsType).mlir());
  }
  dropUnused(graph.body());
}

}  // namespace planish::passes
