// Branches and loops.
#include "compiler/onnx/operators.h"

namespace planish::importer {
namespace {

bool isTensor(const Binding& item) { return std::holds_alternative<Value>(item) && std::get<Value>(item); }

Results resultsOf(const Values& tensors) { return std::vector<Binding>(tensors.begin(), tensors.end()); }

using Bindings = std::vector<Binding>;

// Records operations that never run, to learn the types of their results.
Bindings rehearse(Graph& graph, const std::function<Bindings()>& record) {
  const size_t before = graph.endBlock();
  const SizeFacts outside = graph.facts();
  Bindings results = record();
  const size_t end = graph.endBlock(outside);
  graph.exitOf(before).next = end + 1;
  return results;
}

bool isEmptySequence(const Binding& item) {
  return std::holds_alternative<Sequence>(item) && std::get<Sequence>(item).empty();
}

// Only tensors pass between blocks, so a sequence becomes two. An empty one is typed as its peer in `models`.
Values flattened(const Node& node, llvm::ArrayRef<Binding> items, llvm::ArrayRef<Binding> models = {}) {
  Values tensors;
  for (const auto [i, item] : llvm::enumerate(items)) {
    if (std::holds_alternative<Value>(item)) {
      llvm::append_range(tensors, tensorsOf(node, item));
      continue;
    }
    const Binding& typed = isEmptySequence(item) && i < models.size() ? models[i] : item;
    if (isEmptySequence(typed) || std::holds_alternative<Value>(typed))
      node.fail("it passes on a sequence that never gets an item");
    const auto* listed = std::get_if<Sequence>(&typed);
    PaddedSequence padded;
    if (!listed)
      padded = std::get<PaddedSequence>(typed);
    else
      padded = PaddedSequence::of(isEmptySequence(item) ? Values{listed->front()} : *listed);
    if (isEmptySequence(item)) padded = padded.emptied();
    tensors.insert(tensors.end(), {padded.items, padded.sizes});
  }
  return tensors;
}

// Undoes `flattened` for items of the same `kinds`. Any further tensors stay as they are.
Bindings regrouped(llvm::ArrayRef<Value> tensors, llvm::ArrayRef<Binding> kinds) {
  Bindings items;
  while (!tensors.empty()) {
    const bool isSequence = items.size() < kinds.size() && !isTensor(kinds[items.size()]);
    items.push_back(isSequence ? Binding(PaddedSequence{tensors[0], tensors[1]}) : tensors[0]);
    tensors = tensors.drop_front(isSequence ? 2 : 1);
  }
  return items;
}

void requireSameKinds(const Node& node, llvm::ArrayRef<Binding> a, llvm::ArrayRef<Binding> b) {
  for (const auto [x, y] : llvm::zip(a, b))
    if (isTensor(x) != isTensor(y)) node.fail("a result is now a tensor and now a sequence");
}

Results importIf(const Node& node) {
  const Expr condition = node.sizeInput(0);
  if (condition.isConstant()) return node.subgraph(condition != 0 ? "then_branch" : "else_branch");
  Bindings kinds;
  const auto side = [&](const char* name, const char* other) {
    return [&node, &kinds, name, other] {
      const Bindings results = node.subgraph(name).items;
      requireSameKinds(node, results, std::exchange(kinds, results));
      if (llvm::none_of(results, isEmptySequence)) return flattened(node, results);
      return flattened(node, results, rehearse(node.graph(), [&] { return node.subgraph(other).items; }));
    };
  };
  try {
    const Values results = branch(node.graph(), condition, side("then_branch", "else_branch"),
                                  side("else_branch", "then_branch"));
    return regrouped(results, kinds);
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

// A loop of a fixed length that is written out can carry optional values, and sequences without padding.
Results unrolled(const Node& node, int64_t most, Bindings carried) {
  const size_t count = carried.size();
  std::vector<Values> collected;
  bool goesOn = true;
  for (int64_t counter = 0; goesOn && most != counter; ++counter) {
    const Bindings results = runBody(node, counter, carried);
    const auto condition = knownSplat(tensorsOf(node, results[0])[0].mlir());
    if (node.optionalInput(1) && !condition) node.fail("its condition is fixed in some iterations only");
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
  constexpr int64_t kMostUnrolled = 64;
  const Shape trips = node.optionalInput(0) ? node.offsetsInput(0) : Shape{kMaxSize};
  if (trips.size() != 1) node.fail("it needs one count of iterations, not ", trips.size());
  const Expr most = min(max(trips[0], 0), kMaxSize) * (node.optionalInput(1) ? node.sizeInput(1) : 1);
  Bindings initial;
  for (size_t position = 2; position < node.inputCount(); ++position)
    initial.push_back(node.binding(position));
  Bindings models;
  if (!llvm::all_of(initial, isTensor)) {
    const bool isShort = most.asConstant().value_or(INT64_MAX) <= kMostUnrolled;
    models = rehearse(node.graph(),
                      [&] { return runBody(node, isShort ? 0 : node.graph().addSymbol(), initial); });
    if (isShort && (!node.optionalInput(1) || knownSplat(tensorsOf(node, models[0])[0].mlir())))
      return unrolled(node, most.constantTerm(), initial);
    models.erase(models.begin());
  }
  const auto body = [&](const Expr& counter, const Values& carried) {
    const Bindings all = runBody(node, counter, regrouped(carried, initial));
    const llvm::ArrayRef results = llvm::ArrayRef(all).drop_front();
    requireSameKinds(node, results, initial);
    return Iteration{flattened(node, results.take_front(initial.size()), regrouped(carried, initial)),
                     tensorsOf(node, results.drop_front(initial.size())),
                     node.optionalInput(1) ? tensorsOf(node, all[0])[0] : Value()};
  };
  return regrouped(loop(node.graph(), most, flattened(node, initial, models), body), initial);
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
      {"Loop", 1, kVariadic, "body", importLoop, "The items of a sequence that it carries agree in rank"},
      {"Scan", 9, kVariadic,
       "body num_scan_inputs scan_input_axes scan_input_directions scan_output_axes scan_output_directions",
       importScan},
  };
}

}  // namespace planish::importer
