// Sequences and optional values, which are resolved while compiling where they can be.
#include "compiler/onnx/operators.h"

namespace planish::importer {
namespace {

const PaddedSequence* paddedInput(const Node& node) { return std::get_if<PaddedSequence>(&node.binding(0)); }

Expr lengthOf(const Node& node) {
  return paddedInput(node) ? paddedInput(node)->count() : std::ssize(node.sequence(0));
}

// The position in input `input`, which may count from the end. Without that input it is `last`.
Expr positionIn(const Node& node, size_t input, const Expr& last) {
  const std::vector<Expr> given =
      node.optionalInput(input) ? node.plausible(node.offsetsInput(input)) : std::vector{last};
  if (given.size() != 1) node.fail("it needs one position, not ", given.size());
  const Expr fromFront = given[0] + isAtMost(given[0], -1) * lengthOf(node);
  node.graph().requireAtMost(0, fromFront, "the position is out of range");
  node.graph().requireAtMost(fromFront, last, "the position is out of range");
  // An empty sequence has no position, not even one from the end.
  node.graph().requireAtMost(0, last, "the sequence is empty");
  return node.optionalInput(input) ? fromFront : last;
}

// Nothing if the sequence and the position are both known while compiling.
std::optional<PaddedSequence> atRunTime(const Node& node, const Expr& position) {
  if (const PaddedSequence* padded = paddedInput(node)) return *padded;
  if (position.isConstant() || node.sequence(0).empty()) return std::nullopt;
  return PaddedSequence::of(node.sequence(0));
}

Results importSequenceAt(const Node& node) {
  node.input(1);
  const Expr position = positionIn(node, 1, lengthOf(node) - 1);
  const auto padded = atRunTime(node, position);
  return padded ? padded->at(position) : node.sequence(0)[position.constantTerm()];
}

Results importSequenceInsert(const Node& node) {
  const Expr position = positionIn(node, 2, lengthOf(node));
  if (const auto padded = atRunTime(node, position)) return {padded->inserted(position, node.input(1))};
  Sequence items = node.sequence(0);
  items.insert(items.begin() + position.asConstant().value_or(0), node.input(1));
  return {items};
}

Results importSequenceErase(const Node& node) {
  const Expr position = positionIn(node, 1, lengthOf(node) - 1);
  if (const auto padded = atRunTime(node, position)) return {padded->erased(position)};
  Sequence items = node.sequence(0);
  items.erase(items.begin() + position.constantTerm());
  return {items};
}

Results importSplitToSequence(const Node& node) {
  constexpr int64_t kMostListedParts = 1 << 16;
  const Value x = node.input(0);
  const int axis = x.axis(node.integer("axis", 0));
  const Value given = node.optionalInput(1);
  if (given && given.rank() > 0) {
    if (knownElements(node.input(1, 1, 1))) return {split(x, axis, node.sizesInput(1))};
    return {PaddedSequence::ofParts(x, axis, given)};
  }
  const Expr length = given ? node.sizeInput(1) : 1;
  node.graph().requireAtMost(1, length, "the parts cannot be empty");
  const bool dropsAxis = !given && !node.flag("keepdims", true);
  const Expr count = ceilDiv(x.size(axis), max(length, 1));
  const auto lengthAt = [&](const Coordinates& at) { return min(length, x.size(axis) - length * at[0]); };
  if (count.asConstant().value_or(INT64_MAX) > kMostListedParts) {
    if (length != 1) return {PaddedSequence::ofParts(x, axis, iota(node.graph(), {count}, lengthAt))};
    return {PaddedSequence::ofRows(moveAxis(dropsAxis ? x : unsqueeze(x, {axis + 1}), axis, 0))};
  }
  Shape lengths;
  for (int64_t part = 0; part < count.constantTerm(); ++part) lengths.push_back(lengthAt({part}));
  Sequence parts = split(x, axis, lengths);
  if (dropsAxis)
    for (Value& part : parts) part = squeeze(part, {axis});
  return {parts};
}

Results importConcatFromSequence(const Node& node) {
  const int64_t axis = node.integer("axis");
  if (const PaddedSequence* padded = paddedInput(node))
    return node.flag("new_axis") ? padded->stacked(axis) : padded->concatenated(axis);
  Sequence items = node.sequence(0);
  if (items.empty()) node.fail("the sequence is empty");
  if (node.flag("new_axis"))
    for (Value& item : items) item = unsqueeze(item, {axis});
  return concat(items, axis);
}

Results importSequenceMap(const Node& node) {
  const size_t length = node.sequence(0).size();
  std::vector<Binding> results(node.outputCount(), Sequence());
  for (size_t i = 0; i < length; ++i) {
    std::vector<Binding> arguments;
    for (size_t position = 0; position < node.inputCount(); ++position) {
      const auto* items = std::get_if<Sequence>(&node.binding(position));
      if (items && items->size() != length) node.fail("its sequences differ in length");
      arguments.push_back(items ? (*items)[i] : node.binding(position));
    }
    const Values items = tensorsOf(node, node.subgraph("body", arguments, static_cast<int64_t>(i)).items);
    if (items.size() != results.size())
      node.fail("its body has ", items.size(), " outputs, not ", results.size());
    for (const auto [sequence, item] : llvm::zip(results, items))
      std::get<Sequence>(sequence).push_back(item);
  }
  return results;
}

// An optional value is its element, or is like an omitted input.
Results importOptional(const Node& node) { return {node.hasInput(0) ? node.binding(0) : Value()}; }

Results importOptionalGetElement(const Node& node) {
  if (!node.hasInput(0)) node.fail("the optional value is empty");
  return {node.binding(0)};
}

}  // namespace

Operators sequenceOperators() {
  return {
      {"ConcatFromSequence", 11, 1, "axis new_axis", importConcatFromSequence},
      {"Optional", 15, 1, "type", importOptional},
      {"OptionalGetElement", 15, 1, "", importOptionalGetElement},
      {"OptionalHasElement", 15, 1, "",
       [](const Node& node) -> Results { return full(node.graph(), {}, DType::boolean, node.hasInput(0)); }},
      {"SequenceAt", 11, 2, "", importSequenceAt},
      {"SequenceConstruct", 11, kVariadic, "", [](const Node& node) -> Results { return {node.inputs()}; }},
      {"SequenceEmpty", 11, 0, "dtype", [](const Node&) -> Results { return {Sequence()}; }},
      {"SequenceErase", 11, 2, "", importSequenceErase},
      {"SequenceInsert", 11, 3, "", importSequenceInsert},
      {"SequenceLength", 11, 1, "",
       [](const Node& node) -> Results { return scalarOf(node.graph(), lengthOf(node)); }},
      {"SequenceMap", 17, kVariadic, "body", importSequenceMap, "Its sequences have a fixed length"},
      {"SplitToSequence", 11, 2, "axis keepdims", importSplitToSequence},
  };
}

}  // namespace planish::importer
