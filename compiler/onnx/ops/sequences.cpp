// Sequences and optional values, which are resolved while compiling.
#include "compiler/onnx/operators.h"

namespace planish::importer {
namespace {

// The position in input `position`, which may count from the end. Without that input it is `last`.
int64_t positionIn(const Node& node, const Sequence& items, size_t position, int64_t last) {
  const int64_t given = node.optionalInput(position) ? node.numberInput(position).integer() : last;
  const int64_t fromFront = given < 0 ? given + std::ssize(items) : given;
  if (fromFront < 0 || fromFront > last)
    node.fail("position ", given, " is out of range for a sequence of ", items.size());
  return fromFront;
}

Results importSequenceAt(const Node& node) {
  const Sequence& items = node.sequence(0);
  node.input(1);
  return items[positionIn(node, items, 1, std::ssize(items) - 1)];
}

Results importSequenceInsert(const Node& node) {
  Sequence items = node.sequence(0);
  items.insert(items.begin() + positionIn(node, items, 2, std::ssize(items)), node.input(1));
  return {items};
}

Results importSequenceErase(const Node& node) {
  Sequence items = node.sequence(0);
  items.erase(items.begin() + positionIn(node, items, 1, std::ssize(items) - 1));
  return {items};
}

Results importSplitToSequence(const Node& node) {
  constexpr int64_t kMostParts = 1 << 16;
  const Value x = node.input(0);
  const int64_t axis = node.integer("axis", 0);
  const Value given = node.optionalInput(1);
  if (given && given.rank() > 0) return {split(x, axis, node.sizesInput(1))};
  const Expr length = !given ? 1 : knownElements(given) ? node.sizeInput(1) : node.numberInput(1).integer();
  node.graph().requireAtMost(1, length, "the parts cannot be empty");
  const auto count = ceilDiv(x.size(axis), length).asConstant();
  if (!count || *count > kMostParts)
    node.fail("the number of parts of ", node.graph().describe(x.shape()), " must be fixed, and at most ",
              kMostParts);
  Shape lengths(*count, length);
  if (*count > 0) lengths.back() = x.size(axis) - length * (*count - 1);
  Sequence parts = split(x, axis, lengths);
  if (!given && !node.flag("keepdims", true))
    for (Value& part : parts) part = squeeze(part, {axis});
  return {parts};
}

Results importConcatFromSequence(const Node& node) {
  Sequence items = node.sequence(0);
  if (items.empty()) node.fail("the sequence is empty");
  if (node.flag("new_axis"))
    for (Value& item : items) item = unsqueeze(item, {node.integer("axis")});
  return concat(items, node.integer("axis"));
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
       [](const Node& node) -> Results { return scalarOf(node.graph(), std::ssize(node.sequence(0))); }},
      {"SequenceMap", 17, kVariadic, "body", importSequenceMap},
      {"SplitToSequence", 11, 2, "axis keepdims", importSplitToSequence, "The number of parts must be fixed"},
  };
}

}  // namespace planish::importer
