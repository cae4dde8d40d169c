#include "passes/matching.h"
#include "passes/passes.h"

namespace planish::passes {
namespace {

bool dependsOnSizes(mlir::Operation& op) {
  const auto hasSymbols = [](const ir::Expr& e) {
    return e.contains([](const ir::Atom& atom) { return atom.kind == ir::Atom::Kind::symbol; });
  };
  for (const mlir::NamedAttribute& attribute : op.getAttrDictionary())
    if (auto exprs = mlir::dyn_cast<ir::ExprsAttr>(attribute.getValue());
        exprs && llvm::any_of(exprs.value(), hasSymbols))
      return true;
  return llvm::any_of(ir::shapeOf(op.getResult(0)), hasSymbols);
}

double elementsOf(mlir::Value value) {
  return static_cast<double>(ir::typeOf(value).elements().constantTerm());
}
double bytesOf(mlir::Value value) { return elementsOf(value) * byteWidth(ir::typeOf(value).storage()); }

// Widens numbers, or takes bit fields out of them.
bool startsDecoding(mlir::Operation& op) {
  const mlir::Value result = op.getResult(0);
  if (!asMap(result, ir::ScalarOp::cast)) return !!asMap(result, ir::ScalarOp::shiftRight);
  const DType from = ir::dtypeOf(op.getOperand(0));
  return from != DType::boolean && byteWidth(from) < byteWidth(ir::dtypeOf(result));
}

bool continuesDecoding(mlir::Operation& op) {
  using enum ir::ScalarOp;
  auto map = mlir::dyn_cast<ir::MapOp>(op);
  return map ? llvm::is_contained({cast, add, sub, mul, bitAnd, bitOr, bitXor, shiftLeft, shiftRight},
                                  map.getFunction())
             : isLookUp(&op);
}

// The bytes of the constants that each value would be computed from if it were not kept itself.
using SourceBytes = llvm::DenseMap<mlir::Value, double>;

double sourceBytesOf(mlir::Operation& op, const SourceBytes& known) {
  double bytes = 0;
  for (mlir::Value operand : op.getOperands()) bytes += known.at(operand);
  if (!onlyMoves(&op)) return bytes;
  return bytes * std::min(elementsOf(op.getResult(0)) / std::max(elementsOf(op.getOperand(0)), 1.0), 1.0);
}

bool isWorthDecoding(mlir::Value value, double sourceBytes) {
  constexpr double kLeastElements = 1 << 14;
  constexpr double kLeastGrowth = 1.25;
  return sourceBytes > 0 && elementsOf(value) >= kLeastElements &&
         bytesOf(value) > kLeastGrowth * sourceBytes;
}

// Storing what is much larger than its sources would trade a little arithmetic for much memory.
bool isWorthFolding(mlir::Operation& op, double sourceBytes) {
  constexpr double kNegligibleBytes = 1 << 20;
  constexpr double kMostGrowth = 8;
  return op.getNumOperands() == 0 || onlyMoves(&op) || mlir::isa<ir::CopyOp>(op) ||
         bytesOf(op.getResult(0)) <= kNegligibleBytes + kMostGrowth * sourceBytes;
}

}  // namespace

Constness::Constness(ir::Graph& graph) {
  SourceBytes sources;
  for (mlir::Operation& op : graph.body()) {
    if (mlir::isa<ir::InputOp, ir::OutputOp, ir::EntropyOp>(op) ||
        !llvm::all_of(op.getOperands(), [&](mlir::Value operand) { return sources.contains(operand); }))
      continue;
    const bool readsEncoded =
        llvm::any_of(op.getOperands(), [&](mlir::Value operand) { return isEncoded(operand); });
    const bool isCopy = mlir::isa<ir::CopyOp>(op);
    // The caller's buffer is filled on every run.
    const bool fillsOutput = isCopy && llvm::any_of(op.getUsers(), llvm::IsaPred<ir::OutputOp>);
    // These would have their operand decoded into memory.
    const bool needsDecoded = readsEncoded && (isCopy || !multiplicands(&op).empty());
    if (fillsOutput || needsDecoded || dependsOnSizes(op)) continue;

    const mlir::Value value = op.getResult(0);
    const double sourceBytes = sourceBytesOf(op, sources);
    const bool decodes = readsEncoded ? continuesDecoding(op) : startsDecoding(op);
    if (onlyMoves(&op) ? readsEncoded : decodes && isWorthDecoding(value, sourceBytes)) {
      encoded_.insert(value);
      sources[value] = sourceBytes;
    } else if (isWorthFolding(op, sourceBytes)) {
      constants_.insert(value);
      sources[value] =
          onlyMoves(&op) || mlir::isa<ir::SplatOp, ir::IotaOp>(op) ? sourceBytes : bytesOf(value);
    }
  }
}

}  // namespace planish::passes
