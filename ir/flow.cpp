#include "ir/flow.h"

#include "ir/index_maps.h"
#include "ir/known_elements.h"

namespace planish::ir {
namespace {

// A shape is often a concatenation of which only one part depends on data.
std::optional<Expr> knownElement(Value x, const Coordinates& at) {
  Graph& graph = x.graph();
  Access access = traceViews(x.mlir(), at);
  if (!llvm::all_of(access.coordinates, std::mem_fn(&Expr::isConstant))) return std::nullopt;
  const Value root = graph(access.root);
  if (const auto elements = isSmall(root.shape()) ? knownElements(root) : std::nullopt) {
    // A view may be out of range where a size check will fail.
    const auto position = static_cast<size_t>(linearize(access.coordinates, root.shape()).constantTerm());
    return position < elements->size() ? std::optional((*elements)[position]) : std::nullopt;
  }
  auto concat = root.definedBy<ConcatOp>();
  if (!concat) return std::nullopt;
  Expr& position = access.coordinates[concat.getAxis()];
  for (mlir::Value part : concat.getParts()) {
    const Expr& length = shapeOf(part)[concat.getAxis()];
    if (!length.isConstant()) break;
    if (position.constantTerm() < length.constantTerm()) return knownElement(graph(part), access.coordinates);
    position = position - length;
  }
  return std::nullopt;
}

// Symbols are never negative, so a number is read as the difference of two.
std::vector<Expr> read(Value x, bool mayBeNegative) {
  Graph& graph = x.graph();
  if (auto known = knownElements(x)) return graph.simplify(*known);
  const Shape shape = graph.simplify(x.shape());
  if (!isSmall(shape))
    graph.fail("a list of sizes has the shape ", graph.describe(shape), ", but must be short and fixed");
  const int count = static_cast<int>(product(shape).constantTerm());
  const Value numbers = clip(cast(reshape(x, {count}), DType::i64), -kMaxSize, kMaxSize);
  const SizeRead sizeRead{graph.addVariable(), static_cast<int>(graph.symbols().size()), 2 * count};
  graph.store(sizeRead.variable, maximum(concat({numbers, -numbers}, 0), 0));
  for (int i = 0; i < sizeRead.count; ++i) graph.addSymbol();
  graph.exitOf(graph.endBlock()).reads.push_back(sizeRead);

  std::vector<Expr> elements;
  for (int i = 0; i < count; ++i) {
    const Expr above = Expr::symbol(sizeRead.firstSymbol + i);
    const Expr below = Expr::symbol(sizeRead.firstSymbol + count + i);
    if (const auto known = knownElement(x, delinearize(i, shape))) {
      elements.push_back(graph.simplify(*known));
    } else if (x.dtype() == DType::boolean) {
      elements.push_back(min(above, 1));
    } else if (mayBeNegative) {
      elements.push_back(above - below);
    } else {
      graph.requireAtMost(0, -below, "a size cannot be negative");
      elements.push_back(above);
    }
  }
  return elements;
}

void requireAlike(Graph& graph, const Values& a, const Values& b, const char* what) {
  if (a.size() != b.size()) graph.fail(what, " are ", a.size(), " and ", b.size(), " in number");
  for (const auto [x, y] : llvm::zip(a, b))
    if (x.dtype() != y.dtype() || x.rank() != y.rank())
      graph.fail(what, " are ", x.dtype(), graph.describe(x.shape()), " and ", y.dtype(),
                 graph.describe(y.shape()), ", but must agree in type and rank");
}

// Variables that hold a list of values, whichever block gave them.
class Slots {
 public:
  Slots(Graph& graph, const Values& first) : graph_(graph) {
    for (const Value& value : first)
      slots_.push_back({graph.addVariable(), value.dtype(), value.shape(), value.shape()});
    store(first);
  }

  void store(const Values& values) const {
    for (const auto [slot, value] : llvm::zip(slots_, values)) graph_.store(slot.variable, value);
  }

  Values load() const {
    Values values;
    for (const Slot& slot : slots_) values.push_back(graph_.load(slot.variable, slot.shape, slot.dtype));
    return values;
  }

  // Gives a symbol to each size in which `values` differ from the first ones. Returns whether any is new.
  bool widen(const Values& values, const std::function<bool(const Expr&, const Expr&)>& isSame) {
    bool changed = false;
    for (const auto [slot, value] : llvm::zip(slots_, values)) {
      for (const auto [size, first, other] : llvm::zip(slot.shape, slot.firstShape, value.shape())) {
        if (size != first || isSame(size, other)) continue;
        size = graph_.addSymbol();
        changed = true;
      }
    }
    return changed;
  }

  void assignSizes(size_t block, const Values& values) const {
    for (const auto [slot, value] : llvm::zip(slots_, values))
      for (const auto [size, first, actual] : llvm::zip(slot.shape, slot.firstShape, value.shape()))
        if (size != first) graph_.exitOf(block).assignments.push_back({size, actual});
  }

 private:
  struct Slot {
    int variable;
    DType dtype;
    Shape firstShape;
    Shape shape;
  };
  Graph& graph_;
  std::vector<Slot> slots_;
};

bool hasSymbolFrom(const Expr& size, int firstId) {
  return size.contains(
      [&](const Atom& atom) { return atom.kind == Atom::Kind::symbol && atom.id >= firstId; });
}

}  // namespace

std::vector<Expr> readNumbers(Value x) { return read(x, true); }
Shape readSizes(Value x) { return read(x, false); }

Shape asSymbols(Graph& graph, Shape sizes) {
  std::vector<Assignment> assignments;
  for (Expr& size : sizes) {
    graph.requireAtMost(0, size, "a size cannot be negative");
    if (size.isConstant() || (size.asAtom() && size.asAtom()->kind == Atom::Kind::symbol)) continue;
    const Expr symbol = graph.addSymbol();
    assignments.push_back({symbol, std::exchange(size, symbol)});
  }
  if (!assignments.empty()) graph.exitOf(graph.endBlock()).assignments = std::move(assignments);
  return sizes;
}

Value withShortSizes(Value x) {
  if (!isUnwieldy(x.shape())) return x;
  Graph& graph = x.graph();
  const int variable = graph.addVariable();
  graph.store(variable, x);
  return graph.load(variable, asSymbols(graph, x.shape()), x.dtype());
}

Values branch(Graph& graph, const Expr& condition, const std::function<Values()>& ifTrue,
              const std::function<Values()>& ifFalse) {
  if (const auto known = graph.simplify(condition).asConstant()) return *known != 0 ? ifTrue() : ifFalse();
  const size_t fork = graph.endBlock();
  const SizeFacts outside = graph.facts();
  const int firstInnerSymbol = static_cast<int>(graph.symbols().size());

  const Values first = ifTrue();
  Slots results(graph, first);
  const size_t firstEnd = graph.endBlock(outside);
  const Values second = ifFalse();
  requireAlike(graph, first, second, "the results of its branches");
  results.store(second);
  const size_t secondEnd = graph.endBlock(outside);

  results.widen(second,
                [&](const Expr& a, const Expr& b) { return a == b && !hasSymbolFrom(a, firstInnerSymbol); });
  results.assignSizes(firstEnd, first);
  results.assignSizes(secondEnd, second);
  graph.exitOf(fork).condition = condition;
  graph.exitOf(fork).otherwise = firstEnd + 1;
  graph.exitOf(firstEnd).next = secondEnd + 1;
  const Region region{condition, "", {firstEnd, secondEnd}, {first, second}, results.load()};
  return (graph.regions()[fork] = region).results;
}

Values callHost(Graph& graph, const std::string& name, const Values& inputs,
                const std::vector<std::pair<DType, Shape>>& results, const std::optional<PtxLaunch>& ptx) {
  HostCall call{name, {}, inputs.size(), ptx};
  for (const Value& input : inputs) {
    call.tensors.push_back({graph.addVariable(), input.dtype(), input.shape()});
    graph.store(call.tensors.back().variable, input);
  }
  for (const auto& [dtype, shape] : results) {
    for (const Expr& size : shape) graph.requireAtMost(0, size, "a size cannot be negative");
    call.tensors.push_back({graph.addVariable(), dtype, shape});
  }
  if (ptx) graph.endBlock();
  const size_t block = graph.endBlock();
  graph.exitOf(block).call = call;
  Values given;
  for (const HostCall::Tensor& tensor : llvm::drop_begin(call.tensors, inputs.size()))
    given.push_back(graph.load(tensor.variable, tensor.shape, tensor.dtype));
  graph.regions()[block] = {
      std::nullopt, ptx ? "a PTX kernel" : "a function on the host", {block, block}, {inputs, {}}, given};
  return given;
}

Values loop(Graph& graph, const Expr& most, const Values& initial,
            const std::function<Iteration(const Expr&, const Values&)>& body) {
  const Expr counter = graph.addSymbol();
  const Expr limit = graph.addSymbol();
  Slots carried(graph, initial);
  const size_t entry = graph.endBlock();
  const SizeFacts outside = graph.facts();
  size_t test = 0;
  Iteration iteration;
  // A recording that assumed too much is left behind, where nothing leads to it.
  for (bool isSettled = false; !isSettled;) {
    test = graph.endBlock();
    iteration = body(counter, carried.load());
    requireAlike(graph, initial, iteration.carried, "its carried values");
    isSettled = !carried.widen(iteration.carried,
                               [&](const Expr& a, const Expr& b) { return graph.simplify(a - b) == 0; });
    if (!isSettled) graph.endBlock(outside);
  }
  carried.store(iteration.carried);

  std::vector<Assignment> atEntry{{counter, 0}, {limit, max(most, 0)}};
  std::vector<Assignment> atEnd{{counter, counter + 1}};
  std::vector<std::pair<int, Shape>> stacks;
  for (const Value& item : iteration.collected) {
    auto& [variable, shape] = stacks.emplace_back(graph.addVariable(), Shape{counter});
    graph.store(variable, item, counter * product(item.shape()));
    for (const Expr& size : item.shape()) {
      shape.push_back(hasSymbolFrom(size, counter.asAtom()->id) ? graph.addSymbol() : size);
      if (shape.back() == size) continue;
      graph.requireAtMost(min(counter, 1), isEqual(shape.back(), size),
                          "a collected value changes its shape");
      atEntry.push_back({shape.back(), 0});
      atEnd.push_back({shape.back(), size});
    }
  }
  if (iteration.goesOn) atEnd.push_back({limit, limit * readSizes(reshape(iteration.goesOn, {1}))[0]});
  const size_t end = graph.endBlock(outside);

  graph.exitOf(entry) = {.assignments = atEntry, .next = test};
  graph.exitOf(test) = {.condition = isAtMost(counter + 1, limit), .next = test + 1, .otherwise = end + 1};
  graph.exitOf(end) = {.assignments = atEnd, .next = test};
  carried.assignSizes(entry, initial);
  carried.assignSizes(end, iteration.carried);
  Values results = carried.load();
  for (const auto [stack, item] : llvm::zip(stacks, iteration.collected))
    results.push_back(graph.load(stack.first, stack.second, item.dtype()));
  Values given = initial;
  llvm::append_range(given, llvm::concat<Value>(iteration.carried, iteration.collected));
  graph.regions()[entry] = {std::nullopt, "a loop", {end, end}, {given, {}}, results};
  return results;
}

}  // namespace planish::ir
