// Branches and loops.
#include "compiler/onnx/operators.h"

namespace planish::importer {
namespace {

bool isTensor(const Binding& item) { return std::holds_alternative<Value>(item) && std::get<Value>(item); }

Results resultsOf(const Values& tensors) { return std::vector<Binding>(tensors.begin(), tensors.end()); }

Results importIf(const Node& node) {
  const Expr condition = node.sizeInput(0);
  if (condition.isConstant()) return node.subgraph(condition != 0 ? "then_branch" : "else_branch");
  const auto side = [&](const char* name) {
    return [&node, name] { return tensorsOf(node, node.subgraph(name).items); };
  };
  try {
    return resultsOf(branch(node.graph(), condition, side("then_branch"), side("else_branch")));
  } catch (const Error& error) {
    fail(error.what(), ", and input '", node.inputName(0), "' is known only at run time");
  }
}

// The body's results: whether to go on, the carried values, and the collected ones.
std::vector<Binding> runBody(const Node& node, const Expr& counter, llvm::ArrayRef<Binding> carried) {
  std::vector<Binding> arguments{scalarOf(node.graph(), counter),
                                 full(node.graph(), {}, DType::boolean, true)};
  llvm::append_range(arguments, carried);
  std::vector<Binding> results = node.subgraph("body", arguments, counter).items;
  if (results.size() <= carried.size())
    node.fail("its body has ", results.size(), " outputs, but needs at least ", carried.size() + 1);
  return results;
}

// Sequences exist only while compiling, so a loop that carries one is written out.
Results unrolled(const Node& node, const Expr& most, std::vector<Binding> carried) {
  constexpr int64_t kMostIterations = 4096;
  const size_t count = carried.size();
  std::vector<Values> collected;
  bool goesOn = true;
  for (int64_t counter = 0; goesOn && most != counter; ++counter) {
    const std::vector<Binding> results = runBody(node, counter, carried);
    const auto condition = knownSplat(tensorsOf(node, results[0])[0].mlir());
    if (!condition || !most.isConstant() || counter == kMostIterations)
      node.fail("it carries a sequence, so its number of iterations must be fixed, and at most ",
                kMostIterations);
    goesOn = !node.optionalInput(1) || condition->integer() != 0;
    std::ranges::copy(llvm::ArrayRef(results).slice(1, count), carried.begin());
    const Values items = tensorsOf(node, llvm::ArrayRef(results).drop_front(1 + count));
    collected.resize(items.size());
    for (const auto [stack, item] : llvm::zip(collected, items)) stack.push_back(unsqueeze(item, {0}));
  }
  for (const Values& stack : collected) carried.emplace_back(concat(stack, 0));
  return carried;
}

Results importLoop(const Node& node) {
  const Expr trips = node.optionalInput(0) ? node.offsetsInput(0).at(0) : kMaxSize;
  const Expr most = min(max(trips, 0), kMaxSize) * (node.optionalInput(1) ? node.sizeInput(1) : 1);
  std::vector<Binding> initial;
  for (size_t position = 2; position < node.inputCount(); ++position)
    initial.push_back(node.binding(position));
  if (!llvm::all_of(initial, isTensor)) return unrolled(node, most, initial);
  return resultsOf(
      loop(node.graph(), most, tensorsOf(node, initial), [&](const Expr& counter, const Values& carried) {
        const Values results = tensorsOf(node, runBody(node, counter, resultsOf(carried).items));
        const auto firstCollected = results.begin() + 1 + std::ssize(carried);
        return Iteration{{results.begin() + 1, firstCollected},
                         {firstCollected, results.end()},
                         node.optionalInput(1) ? results[0] : Value()};
      }));
}

Value reversedIf(bool reverses, Value x) { return reverses ? slice(x, 0, x.size(0) - 1, x.size(0), -1) : x; }

Integers oneForEach(const Node& node, const char* attribute, size_t count) {
  Integers numbers = node.integers(attribute, Integers(count));
  if (numbers.size() != count)
    node.fail("attribute '", attribute, "' has ", numbers.size(), " entries, not ", count);
  return numbers;
}

Results importScan(const Node& node) {
  Values states = node.inputs();
  const int64_t scannedCount = node.integer("num_scan_inputs");
  if (scannedCount < 1 || scannedCount > std::ssize(states))
    node.fail("it cannot scan ", scannedCount, " of ", states.size(), " inputs");
  Values scanned(states.end() - scannedCount, states.end());
  states.resize(states.size() - scannedCount);
  for (const auto [x, axis, reverses] :
       llvm::zip(scanned, oneForEach(node, "scan_input_axes", scanned.size()),
                 oneForEach(node, "scan_input_directions", scanned.size()))) {
    x = reversedIf(reverses != 0, moveAxis(x, axis, 0));
    node.graph().requireEqual(x.size(0), scanned[0].size(0), "its inputs differ in length");
  }

  Values results = loop(node.graph(), scanned[0].size(0), states, [&](const Expr& counter, Values arguments) {
    for (const Value& x : scanned) arguments.push_back(squeeze(slice(x, 0, counter, 1), {0}));
    const Values outputs = tensorsOf(node, node.subgraph("body", resultsOf(arguments).items, counter).items);
    const auto firstCollected = outputs.begin() + std::min(std::ssize(states), std::ssize(outputs));
    return Iteration{{outputs.begin(), firstCollected}, {firstCollected, outputs.end()}};
  });
  const std::span collected = std::span(results).subspan(states.size());
  for (const auto [y, axis, reverses] :
       llvm::zip(collected, oneForEach(node, "scan_output_axes", collected.size()),
                 oneForEach(node, "scan_output_directions", collected.size())))
    y = moveAxis(reversedIf(reverses != 0, slice(y, 0, 0, scanned[0].size(0))), 0, axis);
  return resultsOf(results);
}

}  // namespace

Values tensorsOf(const Node& node, llvm::ArrayRef<Binding> items) {
  Values tensors;
  for (const Binding& item : items) {
    if (!isTensor(item)) node.fail("its body gives something other than a tensor");
    tensors.push_back(std::get<Value>(item));
  }
  return tensors;
}

Operators controlOperators() {
  return {
      {"If", 1, 1, "else_branch then_branch", importIf,
       "Branches chosen at run time give tensors of equal ranks"},
      {"Loop", 1, kVariadic, "body", importLoop, "One that carries a sequence runs a fixed number of times"},
      {"Scan", 9, kVariadic,
       "body num_scan_inputs scan_input_axes scan_input_directions scan_output_axes scan_output_directions",
       importScan},
  };
}

}  // namespace planish::importer
