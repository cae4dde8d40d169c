// Decides how each state gets its next value. One that is extended is written in place: its growing axis is
// outermost in memory, so the new positions simply follow the old.
#include "passes/matching.h"
#include "passes/passes.h"

namespace planish::passes {
namespace {

template <class Op>
bool isOfVariable(Op op, uint64_t variable) {
  return op && op->hasAttr(ir::kVariableAttribute) && op.getPosition() == variable;
}

template <class Op>
std::vector<std::pair<ir::Block*, Op>> accessesOf(std::span<ir::Block> blocks, uint64_t variable) {
  std::vector<std::pair<ir::Block*, Op>> found;
  for (ir::Block& block : blocks)
    for (const Op op : block.graph->body().getOps<Op>())
      if (isOfVariable(op, variable)) found.emplace_back(&block, op);
  return found;
}

class StatePlanner {
 public:
  StatePlanner(std::span<ir::Block> blocks, int number, const ir::StatePort& state)
      : blocks_(blocks), number_(number), state_(state) {}

  // `next` is what the state becomes whenever this block runs.
  void plan(ir::Block& block, ir::OutputOp store, bool erasesStore) {
    const mlir::Value next = store.getSource();
    block.graph->insertAfter(store);
    auto load = next.getDefiningOp<ir::InputOp>();
    if (load && load->hasAttr(ir::kVariableAttribute) && isDecidedByBranches(load)) {
      const bool isOnlyReader =
          erasesStore && next.hasOneUse() && accessesOf<ir::InputOp>(blocks_, load.getPosition()).size() == 1;
      for (const auto& [earlier, source] : accessesOf<ir::OutputOp>(blocks_, load.getPosition()))
        plan(*earlier, source, isOnlyReader);
    } else if (!isOfVariable(load, number_) && ir::typeOf(next).elements() != 0) {
      // Merged decoders give an empty tensor for what they leave as it is.
      update(block, (*block.graph)(next));
    }
    if (!erasesStore) return;
    store.erase();
    if (load && load->use_empty()) load.erase();
  }

 private:
  // Whether each run writes the variable once, which is not so in a loop.
  bool isDecidedByBranches(ir::InputOp load) const {
    const auto stores = accessesOf<ir::OutputOp>(blocks_, load.getPosition());
    return std::cmp_greater_equal(load.getPosition(), blocks_[0].graph->states().size()) &&
           llvm::none_of(stores, [&](const auto& store) { return isInLoop(store.first - blocks_.data()); });
  }

  bool isInLoop(size_t number) const {
    for (size_t later = number; later + 1 < blocks_.size(); ++later)
      if (const size_t next = blocks_[later].exit.next; next != 0 && next <= number) return true;
    return false;
  }

  void update(ir::Block& block, ir::Value next) {
    ir::Graph& graph = *block.graph;
    const std::string what =
        toText("state '", state_.name, "' is ", state_.dtype, graph.describe(state_.shape),
               ", so it cannot become ", next.dtype(), graph.describe(next.shape()));
    if (next.dtype() != state_.dtype || next.shape().size() != state_.shape.size()) graph.fail(what);
    for (int axis = 0; axis < next.rank(); ++axis)
      if (axis != state_.lengthAxis) graph.requireEqual(next.size(axis), state_.shape[axis], what);
    if (!state_.lengthAxis) {
      graph.store(number_, next);
      block.exit.stateUpdates.push_back({number_, 0, false, true});
      return;
    }

    const int axis = *state_.lengthAxis;
    auto joined = next.definedBy<ir::ConcatOp>();
    const bool extends = joined && std::cmp_equal(joined.getAxis(), axis) &&
                         isOfVariable(joined.getParts()[0].getDefiningOp<ir::InputOp>(), number_);
    // A GPU wants each buffer on such a boundary.
    constexpr int64_t kAlignment = 16;
    const bool isInPlace = extends && state_.fixedBytes() % kAlignment == 0;
    block.exit.stateUpdates.push_back({number_, next.size(axis), extends, !isInPlace});
    if (!isInPlace) return graph.store(number_, moveAxis(next, axis, 0));

    graph.insertBefore(joined);
    std::vector<ir::Value> added;
    for (mlir::Value part : joined.getParts().drop_front()) added.push_back(graph(part));
    const ir::TensorType past = ir::typeOf(joined.getParts()[0]);
    graph.store(number_, moveAxis(concat(added, axis), axis, 0), past.elements());
    // Kernels run in the order of their operations, so what reads this finds the new positions there.
    mlir::Value whole = graph.load(number_, next.shape(), next.dtype()).mlir();
    whole.setType(ir::typeOf(whole).withLayout(past.layout()));
    joined.replaceAllUsesWith(whole);
  }

  std::span<ir::Block> blocks_;
  int number_;
  const ir::StatePort& state_;
};

}  // namespace

void planStateUpdates(std::span<ir::Block> blocks) {
  const std::vector<ir::StatePort>& states = blocks[0].graph->states();
  for (int number = 0; number < std::ssize(states); ++number)
    for (const auto& [block, store] : accessesOf<ir::OutputOp>(blocks, number))
      StatePlanner(blocks, number, states[number]).plan(*block, store, true);
}

}  // namespace planish::passes
