// A decoder's last product often has the transpose of its table of embeddings for weights.
#include <atomic>

#include "passes/matching.h"
#include "runtime/parallel.h"
#include "targets/gpu/operands.h"

namespace planish::gpu {
namespace {

constexpr int64_t kLeastElements = 1 << 20;

// Constant bytes as a matrix.
struct Strided {
  const std::byte* first;
  int64_t down;
  int64_t across;

  bool operator==(const Strided&) const = default;
};

std::optional<Strided> stridedOf(ir::Graph& graph, const ir::Access& access, const ir::Coordinates& at) {
  auto constant = access.root.getDefiningOp<ir::ConstantOp>();
  const ir::Expr offset = access.offset() * byteWidth(ir::dtypeOf(access.root));
  const auto down = ir::strideAlong(offset, at[0]);
  const auto across = ir::strideAlong(offset, at[1]);
  if (!constant || !down || !across || !down->isConstant() || !across->isConstant()) return std::nullopt;
  return Strided{
      graph.constants()[static_cast<int64_t>(constant.getId())].bytes.data() + offset.constantTerm(),
      down->constantTerm(), across->constantTerm()};
}

// Exporters often fold the transpose, which leaves only the numbers to go by.
bool haveSameElements(Strided a, Strided b, const ir::Shape& shape, int bytes) {
  constexpr int64_t kBand = 64;
  const int64_t rows = shape[0].constantTerm();
  std::atomic<bool> differ = false;
  forEachInParallel(a == b ? 0 : llvm::divideCeil(rows, kBand), [&](size_t band) {
    const auto first = static_cast<int64_t>(band) * kBand;
    for (int64_t column = 0; column < shape[1].constantTerm() && !differ; ++column)
      for (int64_t row = first; row < std::min(first + kBand, rows); ++row)
        for (int byte = 0; byte < bytes; ++byte)
          if (a.first[row * a.down + column * a.across + byte] !=
              b.first[row * b.down + column * b.across + byte])
            differ = true;
  });
  return !differ;
}

}  // namespace

void shareTiedWeights(ir::Graph& graph) {
  for (ir::GatherOp gather : graph.body().getOps<ir::GatherOp>()) {
    const ir::TensorType table = ir::typeOf(gather.getSource());
    if (table.rank() != 2 || table.elements().asConstant() < kLeastElements) continue;
    const ir::Coordinates at = ir::indicesOver(table.shape());
    const auto own = stridedOf(graph, ir::traceViews(gather.getSource(), at), at);
    for (ir::ContractionOp product : graph.body().getOps<ir::ContractionOp>()) {
      auto packed = product.getRhs().getDefiningOp<ir::CopyOp>();
      if (!own || !packed || ir::shapeOf(packed) != ir::Shape{1, table.shape()[1], table.shape()[0]} ||
          ir::dtypeOf(packed) != table.dtype() || ir::typeOf(packed).storage() != table.dtype())
        continue;
      const auto other =
          stridedOf(graph, ir::traceViews(packed.getSource(), ir::Coordinates{0, at[1], at[0]}), at);
      if (!other || !haveSameElements(*own, *other, table.shape(), byteWidth(table.dtype()))) continue;
      for (mlir::Operation *op = packed, *before = gather; op != nullptr && before->isBeforeInBlock(op);) {
        op->moveBefore(std::exchange(before, op));
        op = op->getNumOperands() > 0 ? op->getOperand(0).getDefiningOp() : nullptr;
      }
      graph.insertBefore(gather);
      gather.getSourceMutable().set(view(graph(packed), table.shape(), [](const ir::Coordinates& i) {
                                      return ir::Coordinates{0, i[1], i[0]};
                                    }).mlir());
      break;
    }
  }
}

}  // namespace planish::gpu
