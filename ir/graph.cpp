#include "ir/graph.h"

namespace planish::ir {
namespace {

std::shared_ptr<mlir::MLIRContext> makeContext() {
  auto context = std::make_shared<mlir::MLIRContext>();
  context->loadDialect<GraphDialect, KernelDialect>();
  return context;
}

// Whether `wide` is what `size` has been broadcast to.
bool stretchesTo(const Expr& size, const Expr& wide) {
  return !wide.isConstant() && broadcastOf(Shape{size, wide}) == wide;
}

// Whether `size` is min(x, c) for an x that `other` broadcasts, as when a table is cut to a sequence's
// length. Such a size is 1 only where x is, so it cannot be stretched unless x is too.
std::optional<Expr> uncutSize(const Expr& size, const Expr& other) {
  const Atom* atom = size.asAtom();
  if (!atom || atom->kind != Atom::Kind::min) return std::nullopt;
  for (int i = 0; i < 2; ++i) {
    const Expr& x = atom->operands[i];
    if (atom->operands[1 - i].bounds().low > 1 && stretchesTo(x, other)) return x;
  }
  return std::nullopt;
}

// Pairs the factors of two products if each of the first's stretches to one of the second's. Unless they are
// empty, such products are equal only where all pairs are.
std::vector<std::pair<Expr, Expr>> stretchedFactors(const Expr& narrow, const Expr& wide) {
  const auto isProduct = [](const Expr& e) { return e.terms().size() == 1 && e.constantTerm() == 0; };
  if (!isProduct(narrow) || !isProduct(wide) || narrow.terms()[0].coefficient != wide.terms()[0].coefficient)
    return {};
  std::vector<AtomRef> unpaired = wide.terms()[0].factors;
  std::vector<std::pair<Expr, Expr>> pairs;
  for (const AtomRef& factor : narrow.terms()[0].factors) {
    const auto partner =
        llvm::find_if(unpaired, [&](const AtomRef& other) { return stretchesTo(Expr(factor), Expr(other)); });
    if (partner == unpaired.end()) return {};
    pairs.emplace_back(Expr(factor), Expr(*partner));
    unpaired.erase(partner);
  }
  return unpaired.empty() && pairs.size() > 1 ? pairs : std::vector<std::pair<Expr, Expr>>();
}

// A broadcast between sizes that turned out equal needs no stride of 0.
void dropNeedlessStrides(ViewOp view) {
  const Shape& shape = shapeOf(view);
  std::vector<Expr> coordinates = view.getCoordinates();
  for (Expr& coordinate : coordinates)
    for (const auto [axis, size] : llvm::enumerate(shape))
      if (const Expr index = Expr::index(static_cast<int>(axis));
          !size.isConstant() && coordinate == index * isAtMost(2, size))
        coordinate = index;
  view.setCoordinates(coordinates);
}

Expr distance(const Expr& a, const Expr& b) { return max(a - b, b - a); }

}  // namespace

int Value::axis(int64_t axis) const {
  if (axis < -rank() || axis >= rank())
    graph().fail("axis ", axis, " is out of range for the shape ", graph().describe(shape()));
  return static_cast<int>(axis < 0 ? axis + rank() : axis);
}

void requirePlausibleSize(Value x) {
  constexpr int kMostAxes = 32;
  if (x.rank() > kMostAxes)
    x.graph().fail("a tensor has ", x.rank(), " axes, and at most ", kMostAxes, " are supported");
  uint64_t elements = 1;
  for (const Expr& size : x.shape())
    elements = llvm::SaturatingMultiply<uint64_t>(elements, std::max<int64_t>(size.estimate(1), 1));
  if (elements > kMaxSize) x.graph().fail("the shape ", x.graph().describe(x.shape()), " is too large");
}

Graph::Graph() : Graph(makeContext(), std::make_shared<ConstantPool>()) {}

Graph::Graph(std::shared_ptr<mlir::MLIRContext> context, std::shared_ptr<ConstantPool> constants)
    : context_(std::move(context)),
      constants_(std::move(constants)),
      builder_(context_.get()),
      location_(builder_.getUnknownLoc()) {
  replaceModule(mlir::ModuleOp::create(location_));
}

std::unique_ptr<Graph> Graph::clone() const { return withModule(module().clone()); }

std::unique_ptr<Graph> Graph::withModule(mlir::OwningOpRef<mlir::ModuleOp> module) const {
  std::unique_ptr<Graph> copy(new Graph(context_, constants_));
  copy->replaceModule(std::move(module));
  copy->inputs_ = inputs_;
  copy->outputs_ = outputs_;
  copy->states_ = states_;
  copy->symbols_ = symbols_;
  copy->facts_ = facts_;
  copy->place_ = place_;
  copy->exampleSizes_ = exampleSizes_;
  copy->variableCount_ = variableCount_;
  return copy;
}

void Graph::replaceModule(mlir::OwningOpRef<mlir::ModuleOp> module) {
  module_ = std::move(module);
  builder_.setInsertionPointToEnd(&body());
}

Value Graph::addInput(const std::string& name, DType dtype, std::span<const Dimension> dimensions) {
  Port port{name, dtype, {}, {}};
  const int position = static_cast<int>(inputs_.size());
  for (const Dimension& dimension : dimensions) {
    if (dimension.size) {
      if (*dimension.size < 0 || *dimension.size > kMaxSize)
        planish::fail("input '", name, "' cannot have the size ", *dimension.size);
      port.shape.emplace_back(*dimension.size);
      port.axisNames.push_back(std::to_string(*dimension.size));
      continue;
    }
    const int axis = static_cast<int>(port.shape.size());
    port.axisNames.push_back(dimension.name.empty() ? toText(name, ".shape[", axis, "]") : dimension.name);
    port.shape.push_back(addSymbol({SymbolSource::Kind::input, position, axis, port.axisNames.back()}));
  }
  inputs_.push_back(port);
  return create<InputOp>(port.shape, dtype, position);
}

void Graph::addOutput(const std::string& name, Value value, std::vector<std::string> axisNames) {
  OutputOp::create(builder_, location_, value.mlir(), outputs_.size());
  axisNames.resize(value.rank());
  for (int axis = 0; axis < value.rank(); ++axis)
    if (axisNames[axis].empty() || value.size(axis).isConstant())
      axisNames[axis] = describe(value.size(axis));
  outputs_.push_back({name, value.dtype(), value.shape(), std::move(axisNames)});
}

void Graph::beginNode(const std::string& node) {
  builder_.setInsertionPointToEnd(&body());
  location_ = mlir::NameLoc::get(builder_.getStringAttr(node));
}

void Graph::insertBefore(mlir::Operation* op) {
  builder_.setInsertionPoint(op);
  location_ = op->getLoc();
}

void Graph::insertAfter(mlir::Operation* op) {
  builder_.setInsertionPointAfter(op);
  location_ = op->getLoc();
}

std::string Graph::prefix() const {
  const auto name = mlir::dyn_cast<mlir::NameLoc>(location_);
  return name && !name.getName().empty() ? name.getName().str() + ": " : "";
}

std::string Graph::describe(const Expr& size) const {
  const auto anyOperand = [](const Atom& atom) {
    return atom.kind == Atom::Kind::broadcast ? std::optional(atom.operands[0]) : std::nullopt;
  };
  const std::string text = size.substitute(anyOperand).str();
  std::string named;
  for (size_t i = 0; i < text.size();) {
    llvm::StringRef rest = llvm::StringRef(text).drop_front(i + 1);
    size_t id = 0;
    if (text[i] == 's' && !rest.consumeInteger(10, id) && id < symbols().size() &&
        !symbols()[id].name.empty()) {
      named += symbols()[id].name;
      i = text.size() - rest.size();
    } else {
      named += text[i++];
    }
  }
  return named;
}

std::string Graph::describe(std::span<const Expr> shape) const {
  std::string text;
  for (const Expr& size : shape) text += (text.empty() ? "" : ", ") + describe(size);
  return "[" + text + "]";
}

Shape Graph::simplify(std::span<const Expr> shape) const {
  Shape result;
  for (const Expr& size : shape) result.push_back(simplify(size));
  return result;
}

void Graph::require(const Expr& violation, const Expr& a, const char* relation, const Expr& b,
                    const std::string& what) {
  const Bounds bounds = violation.bounds();
  if (bounds.low > 0 || bounds.high < 0) fail(what, ": ", describe(a), relation, describe(b));
  facts_.addCheck({violation, toText(prefix(), what, ": {}", relation, "{}"), {a, b}});
}

Expr Graph::requireEqual(const Expr& a, const Expr& b, const std::string& what) {
  Expr x = simplify(a);
  Expr y = simplify(b);
  if (x == y) return x;
  if (provablyAtMost(x + 1, y) || provablyAtMost(y + 1, x))
    fail(what, ": ", describe(x), " is not ", describe(y));
  if (const auto pairs = stretchedFactors(x, y), reversed = stretchedFactors(y, x);
      !pairs.empty() || !reversed.empty())
    for (const auto& [narrow, wide] : pairs.empty() ? reversed : pairs) requireEqual(narrow, wide, what);
  else if (facts_.equate(x, y, prefix() + what + ": {} is not {}", {x, y}))
    simplifySizes();
  return simplify(y.isConstant() ? y : x);
}

void Graph::requireAtMost(const Expr& a, const Expr& b, const std::string& what) {
  require(max(simplify(a - b), 0), simplify(a), " is more than ", simplify(b), what);
  if (facts_.assumeNonNegative(simplify(b - a))) simplifySizes();
}

Expr Graph::requireBroadcast(const Expr& a, const Expr& b, const std::string& what) {
  Expr x = simplify(a);
  Expr y = simplify(b);
  if (x == y || y == 1) return x;
  if (x == 1) return y;
  // The check that made the wider size covers these.
  if (stretchesTo(x, y)) return y;
  if (stretchesTo(y, x)) return x;
  for (const auto& [cut, other] : {std::pair(x, y), std::pair(y, x)}) {
    if (const auto whole = uncutSize(cut, other)) {
      requireEqual(cut, *whole, what);
      return simplify(other);
    }
  }
  const auto cannotBeOne = [](const Expr& size) { return size.bounds().low > 1 || size.knownDivisor() != 1; };
  if (cannotBeOne(x) && cannotBeOne(y)) return requireEqual(x, y, what);
  require(min(distance(x, y), min(distance(x, 1), distance(y, 1))), x, " is not ", y, what);
  return cannotBeOne(x) ? x : cannotBeOne(y) ? y : simplify(broadcastOf(Shape{x, y}));
}

void Graph::simplifySizes() {
  rewriteSizes([&](const Expr& size) { return simplify(size); });
}

void Graph::substituteSymbols(std::span<const Expr> values) {
  const auto substituted = [&](const Expr& size) { return size.withSymbols(values); };
  for (Port& port : inputs_) {
    for (const auto [size, name] : llvm::zip(port.shape, port.axisNames)) {
      size = substituted(size);
      if (size.isConstant()) name = size.str();
    }
  }
  rewriteSizes(substituted);
  const SizeFacts before = std::exchange(facts_, {});
  for (SizeCheck check : before.checks()) {
    check.violation = substituted(check.violation);
    facts_.addCheck(std::move(check));
  }
}

void Graph::rewriteSizes(llvm::function_ref<Expr(const Expr&)> rewrite) {
  const auto rewritten = [&](Shape sizes) {
    llvm::transform(sizes, sizes.begin(), rewrite);
    return sizes;
  };
  llvm::DenseMap<mlir::Type, mlir::Type> types;
  for (mlir::Operation& op : body()) {
    for (mlir::Value result : op.getResults()) {
      const TensorType type = typeOf(result);
      mlir::Type& simpler = types[type];
      if (!simpler)
        simpler =
            TensorType::get(context(), rewritten(type.shape()), type.dtype(), type.storage(), type.layout());
      result.setType(simpler);
    }
    for (const mlir::NamedAttribute& attribute : op.getAttrDictionary())
      if (auto exprs = mlir::dyn_cast<ExprsAttr>(attribute.getValue()))
        op.setAttr(attribute.getName(), ExprsAttr::get(context(), rewritten(exprs.value())));
    if (auto view = mlir::dyn_cast<ViewOp>(op)) dropNeedlessStrides(view);
  }
}

}  // namespace planish::ir
