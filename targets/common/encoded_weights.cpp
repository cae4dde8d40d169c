#include "targets/common/encoded_weights.h"

#include "passes/matching.h"

namespace planish::codegen {
namespace {

using ir::Coordinates;
using ir::Expr;
using ir::Shape;
using ir::Value;

constexpr int kWordBits = 32;

class Packer {
 public:
  Packer(ir::Graph& graph, Shape shape, const Packing& packing, const passes::Constness& isConstant)
      : graph_(graph),
        shape_(std::move(shape)),
        at_(ir::indicesOver(shape_)),
        packing_(packing),
        isConstant_(isConstant) {}

  // The elements `at` of `value`, as a tensor with the operand's shape. Null if that cannot be done.
  Value rebuilt(mlir::Value value, const Coordinates& at) const {
    const ir::Access access = ir::traceViews(value, at);
    value = access.root;
    const DType dtype = ir::dtypeOf(value);
    if (const auto same = ir::knownSplat(value)) return full(graph_, shape_, dtype, *same);
    if (!isConstant_.isEncoded(value) || isSmallInteger(dtype)) return packed(access);
    mlir::Operation* op = value.getDefiningOp();
    if (passes::isLookUp(op)) {
      const Value codes = rebuilt(op->getOperand(1), access.coordinates);
      return codes ? lookUp(graph_(op->getOperand(0)), codes) : codes;
    }
    auto map = mlir::dyn_cast<ir::MapOp>(op);
    if (!map) return {};
    std::vector<mlir::Value> arguments;
    for (mlir::Value argument : map.getArguments()) {
      const Value inner = rebuilt(argument, access.coordinates);
      if (!inner) return {};
      arguments.push_back(inner.mlir());
    }
    if (const Value entries = asLookUp(map, arguments)) return entries;
    return graph_.create<ir::MapOp>(shape_, dtype, map.getFunction(), arguments);
  }

 private:
  // Where a register holds a whole table, one permutation masks a 4-bit code, converts it and centres it.
  Value asLookUp(ir::MapOp map, llvm::ArrayRef<mlir::Value> arguments) const {
    const DType dtype = ir::dtypeOf(map);
    if (!packing_.permutes || !isFloat(dtype)) return {};
    const Value first = graph_(arguments[0]);
    if (isSmallInteger(first.dtype()) && bitWidth(first.dtype()) == 4) {
      const Value all = iota(graph_, {passes::kTableEntries}, [](const Coordinates& at) { return at[0]; });
      return lookUp(cast(cast(all, first.dtype()), dtype), cast(first, DType::u4));
    }
    mlir::Operation* earlier = arguments[0].getDefiningOp();
    const auto zero = map.getFunction() == ir::ScalarOp::sub ? ir::knownSplat(arguments[1]) : std::nullopt;
    if (!zero || !passes::isLookUp(earlier)) return {};
    return lookUp(graph_(earlier->getOperand(0)) - *zero, graph_(earlier->getOperand(1)));
  }

  static bool mentions(const Coordinates& coordinates, const Expr& index) {
    return llvm::any_of(coordinates, [&](const Expr& position) { return position.dependsOn(index); });
  }

  Coordinates atDepth(Coordinates coordinates, const Expr& k) const {
    for (Expr& position : coordinates) position = position.substitute(at_[1], k);
    return coordinates;
  }

  // How many neighbours along the depth share an element: all, or else a power of two.
  int64_t blockOf(const Coordinates& coordinates) const {
    const int64_t depth = shape_[1].constantTerm();
    if (!mentions(coordinates, at_[1])) return depth;
    int64_t block = 1;
    for (int64_t next = 2; next < depth; next *= 2) {
      const Expr within = Expr::index(4, next);
      if (mentions(atDepth(coordinates, Expr::index(3, ceilDiv(shape_[1], next)) * next + within), within))
        break;
      block = next;
    }
    return block;
  }

  // Codes, scales and zero points alike keep one element for each block of each column.
  Value packed(const ir::Access& access) const {
    const int64_t block = blockOf(access.coordinates);
    Shape shape = shape_;
    shape[1] = ceilDiv(shape[1], block);
    for (const int axis : {0, 2})
      if (!mentions(access.coordinates, at_[axis])) shape[axis] = 1;
    if (!provablyAtMost(ir::product(shape), 2 * ir::typeOf(access.root).elements())) return {};
    const Value compact = view(graph_(access.root), shape, [&](const Coordinates& at) {
      return atDepth(access.coordinates, at[1] * block);
    });
    const auto inPanels = [&](Value x) {
      return copy(x, shape[2] == 1 ? ir::Layout() : packing_.layoutOf(x.dtype(), block), x.dtype());
    };
    const auto place = [&](const Coordinates& at) {
      return Coordinates{shape[0] == 1 ? 0 : at[0], floorDiv(at[1], block), shape[2] == 1 ? 0 : at[2]};
    };
    if (!isSmallInteger(compact.dtype())) return view(inPanels(compact), shape_, place);
    const int bits = bitWidth(compact.dtype());
    return bitFields(inPanels(inWords(compact)), shape_, compact.dtype(), [&](const Coordinates& at) {
      Coordinates word = place(at);
      word.push_back(mod(word[1], kWordBits / bits) * bits);
      word[1] = floorDiv(word[1], kWordBits / bits);
      return word;
    });
  }

  // A word holds neighbours along the depth, so that a vector of words decodes with one shift for all lanes.
  static Value inWords(Value codes) {
    const int bits = bitWidth(codes.dtype());
    const int count = kWordBits / bits;
    const Expr words = ceilDiv(codes.size(1), count);
    codes = pad(codes, {0, 0, 0}, {0, words * count - codes.size(1), 0});
    Value word;
    for (int field = 0; field < count; ++field) {
      const Value part = cast(slice(codes, 1, field, words, count), DType::u32) & ((1 << bits) - 1);
      word = word ? word | apply(ir::ScalarOp::shiftLeft, {part, field * bits}) : part;
    }
    return word;
  }

  ir::Graph& graph_;
  Shape shape_;
  Coordinates at_;
  const Packing& packing_;
  const passes::Constness& isConstant_;
};

}  // namespace

bool packEncodedWeights(ir::Graph& graph, ir::ContractionOp product, const Packing& packing,
                        const passes::Constness& isConstant) {
  const Shape shape = ir::shapeOf(product.getRhs());
  graph.insertBefore(product);
  const Value weights =
      Packer(graph, shape, packing, isConstant).rebuilt(product.getRhs(), ir::indicesOver(shape));
  if (!weights) return false;
  product.getRhsMutable().set(weights.mlir());
  return true;
}

}  // namespace planish::codegen
