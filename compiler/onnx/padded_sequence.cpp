#include "compiler/onnx/padded_sequence.h"

#include "compiler/onnx/operators.h"

namespace planish::importer {
namespace {

Shape itemShape(Value items) { return {items.shape().begin() + 1, items.shape().end()}; }

Value padTo(Value x, const Shape& shape) {
  Shape after;
  for (const auto [wanted, size] : llvm::zip(shape, x.shape())) after.push_back(wanted - size);
  return pad(x, Shape(shape.size()), after);
}

Value spliced(Value rows, const Expr& position, const Values& added, const Expr& removed) {
  Values parts{slice(rows, 0, 0, position)};
  llvm::append_range(parts, added);
  parts.push_back(slice(rows, 0, position + removed, rows.size(0) - position - removed));
  return concat(parts, 0);
}

// Cuts every item to the sizes of the one at `position`, except along `keptAxis`.
Value trimmed(const PaddedSequence& sequence, const Expr& position, int keptAxis = -1) {
  Value items = sequence.items;
  const Shape padded = itemShape(items);
  if (llvm::all_of(padded, std::mem_fn(&Expr::isConstant))) return items;
  const Shape sizes = readSizes(slice(sequence.sizes, 0, position, 1));
  for (int axis = 0; axis < std::ssize(padded); ++axis)
    if (axis != keptAxis && !padded[axis].isConstant())
      items = slice(items, axis + 1, 0, min(sizes[axis], padded[axis]));
  return items;
}

// A run fails unless the items agree in size along all axes but `freeAxis`.
Value alike(const PaddedSequence& sequence, int freeAxis = -1) {
  const Value sizes = sequence.sizes;
  Graph& graph = sizes.graph();
  graph.requireAtMost(1, sequence.count(), "the sequence is empty");
  const Value agrees = equal(sizes, slice(sizes, 0, 0, 1)) | equal(positionsAlong(sizes, 1), freeAxis);
  const Value zeros = reduce(Reduction::sum, zeroOrFault(agrees, "the items differ in shape"), {1});
  return take(trimmed(sequence, 0, freeAxis), countTo(graph, sequence.count()) + zeros, 0);
}

Value sizesOf(Graph& graph, const Expr& count, const Shape& shape) {
  return broadcastTo(fromElements(graph, {1, std::ssize(shape)}, shape), {count, std::ssize(shape)});
}

}  // namespace

PaddedSequence PaddedSequence::ofRows(Value x) { return {x, sizesOf(x.graph(), x.size(0), itemShape(x))}; }

PaddedSequence PaddedSequence::of(const Values& items) {
  PaddedSequence sequence = ofRows(unsqueeze(items[0], {0}));
  for (const Value& item : llvm::drop_begin(items)) sequence = sequence.inserted(sequence.count(), item);
  return sequence;
}

PaddedSequence PaddedSequence::ofParts(Value x, int axis, Value lengths) {
  Graph& graph = x.graph();
  const Value total = scalarOf(graph, x.size(axis));
  lengths = cast(lengths, DType::i64);
  const Value fits = equal(reduce(Reduction::sum, lengths, {0}), total) &
                     lessEqual(0, reduce(Reduction::minimum, lengths, {0}));
  const Value longest = clip(reduce(Reduction::maximum, lengths, {0}), 0, total);
  const Expr width = readSizes(longest + zeroOrFault(fits, "the parts do not make up the axis"))[0];
  const Value starts = unsqueeze(scan(Reduction::sum, lengths, 0) - lengths, {1});
  const Value items = moveAxis(take(x, minimum(starts + countTo(graph, width), total - 1), axis), axis, 0);
  const Value whole = sizesOf(graph, lengths.size(0), x.shape());
  return {items, where(equal(positionsAlong(whole, 1), axis), unsqueeze(lengths, {1}), whole)};
}

PaddedSequence PaddedSequence::emptied() const {
  Shape shape{0};
  for (const Expr& size : itemShape(items)) shape.push_back(size.isConstant() ? size : 0);
  return {full(items.graph(), shape, items.dtype(), 0),
          full(items.graph(), {0, items.rank() - 1}, DType::i64, 0)};
}

Value PaddedSequence::at(const Expr& position) const {
  return squeeze(slice(trimmed(*this, position), 0, position, 1), {0});
}

PaddedSequence PaddedSequence::inserted(const Expr& position, Value item) const {
  Graph& graph = item.graph();
  if (item.dtype() != items.dtype() || item.rank() + 1 != items.rank())
    graph.fail("a sequence that changes at run time holds ", items.dtype(), " items with ", items.rank() - 1,
               " axes, so it cannot take ", item.dtype(), graph.describe(item.shape()));
  // A symbol, even for the larger of two constants, says that the items may differ.
  Shape shape = items.shape();
  std::vector<Assignment> assignments;
  for (const auto [padded, size] : llvm::zip(llvm::drop_begin(shape), item.shape())) {
    if (padded == size) continue;
    const Expr symbol = graph.addSymbol();
    assignments.push_back({symbol, max(std::exchange(padded, symbol), size)});
  }
  if (!assignments.empty()) graph.exitOf(graph.endBlock()).assignments = std::move(assignments);
  const Value earlier = padTo(items, shape);
  shape[0] = 1;
  return {spliced(earlier, position, {padTo(unsqueeze(item, {0}), shape)}, 0),
          spliced(sizes, position, {sizesOf(graph, 1, item.shape())}, 0)};
}

PaddedSequence PaddedSequence::erased(const Expr& position) const {
  return {spliced(items, position, {}, 1), spliced(sizes, position, {}, 1)};
}

Value PaddedSequence::stacked(int64_t axis) const { return moveAxis(alike(*this), 0, axis); }

Value PaddedSequence::concatenated(int64_t along) const {
  Graph& graph = items.graph();
  const int axis = squeeze(slice(items, 0, 0, 1), {0}).axis(along);
  const Value beside = moveAxis(alike(*this, axis), 0, axis);
  const Expr& width = beside.size(axis + 1);
  Shape shape = beside.shape();
  shape[axis] = count() * width;
  shape.erase(shape.begin() + axis + 1);
  const Value joined = reshape(beside, shape);
  if (width.isConstant()) return joined;
  return take(joined, positionsOfTrue(less(countTo(graph, width), slice(sizes, 1, axis, 1))), axis);
}

}  // namespace planish::importer
