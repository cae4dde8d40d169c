#include <numeric>

#include "ir/composites.h"
#include "passes/matching.h"
#include "passes/passes.h"

namespace planish::passes {
namespace {

// For one tap of one group.
constexpr int64_t kMostDirectWeights = 16;

// [N, C, positions..., taps] becomes [N, taps * C, positions...], with zeros up to a multiple of channels.
ir::Value tapsAsChannels(ir::Value x, int64_t multiple) {
  ir::Shape shape(x.shape().begin(), x.shape().end() - 1);
  shape[1] = shape[1] * x.size(-1);
  ir::Shape after(shape.size());
  after[1] = roundUp(shape[1], multiple) - shape[1];
  return pad(reshape(moveAxis(x, -1, 1), shape), ir::Shape(shape.size()), after);
}

ir::Value widened(ir::Graph& graph, ir::ConvolutionOp op, int64_t multiple) {
  const ir::Value filter = graph(op.getFilter());
  std::vector<int64_t> strides = op.getStrides().vec();
  std::vector<int64_t> dilations = op.getDilations().vec();
  const ir::Value rows = tapsAsChannels(windows(graph(op.getSource()), {filter.size(-1)},
                                                std::span(strides).last(1), std::span(dilations).last(1)),
                                        multiple);
  std::vector<int> channelsLast(rows.rank());
  std::iota(channelsLast.begin(), channelsLast.end(), 0);
  std::ranges::rotate(std::span(channelsLast).subspan(1), std::span(channelsLast).subspan(1).begin() + 1);
  strides.back() = dilations.back() = 1;
  return convolution(copy(rows, ir::Layout::ordered(channelsLast), rows.dtype()),
                     tapsAsChannels(unsqueeze(filter, {-2}), multiple), strides, dilations, 1);
}

}  // namespace

void widenChannels(ir::Graph& graph, int64_t multiple) {
  for (ir::ConvolutionOp op : llvm::to_vector(graph.body().getOps<ir::ConvolutionOp>())) {
    const ir::Shape& filter = ir::shapeOf(op.getFilter());
    if (!isFloat(ir::dtypeOf(op)) || filter[1].knownDivisor() % multiple == 0) continue;
    if (op.getGroups() != 1 && filter[1].isConstant() && filter[1] != 0 && filter[0] != 0 &&
        ir::provablyAtMost(filter[0] * filter[1], kMostDirectWeights * op.getGroups()))
      op->setAttr(ir::kDirectAttribute, graph.builder().getUnitAttr());
    if (op.getGroups() != 1 || filter.size() < 4) continue;
    // Windows that do not overlap hold each element once anyway.
    if (!ir::provablyAtMost(op.getStrides()[0] + 1, filter[2])) continue;
    graph.insertBefore(op);
    op.replaceAllUsesWith(widened(graph, op, multiple).mlir());
    op.erase();
  }
}

}  // namespace planish::passes
