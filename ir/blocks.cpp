// A graph's blocks: recording them one after another, and making a graph of each.
#include <mlir/IR/IRMapping.h>

#include "ir/graph.h"
#include "ir/index_maps.h"
#include "ir/tape.h"

namespace planish::ir {
namespace {

// A size that might have been stretched to another, and turned out to be that one, needs no stride of 0.
void dropStretching(ViewOp view) {
  const Coordinates at = indicesOver(Shape(shapeOf(view).size(), kMaxSize));
  Coordinates coordinates = view.getCoordinates();
  for (const auto [coordinate, size] : llvm::zip(coordinates, shapeOf(view.getSource())))
    for (const auto [index, extent] : llvm::zip(at, shapeOf(view)))
      if (extent == size && !size.isConstant() &&
          (coordinate == index * isAtMost(2, size) || coordinate == index * min(size - 1, 1)))
        coordinate = index;
  view.setCoordinates(coordinates);
}

// Counts the loads of each variable, so that stores which nothing loads can go.
class Loads {
 public:
  void count(mlir::Block& body, int step) {
    for (InputOp input : body.getOps<InputOp>())
      if (input->hasAttr(kVariableAttribute)) counts_[input.getPosition()] += step;
  }
  void keep(uint64_t variable) { ++counts_[variable]; }

  void dropUnloadedStores(mlir::Block& body) const {
    for (OutputOp output : llvm::make_early_inc_range(body.getOps<OutputOp>()))
      if (output->hasAttr(kVariableAttribute) && counts_.lookup(output.getPosition()) == 0) output.erase();
  }

 private:
  llvm::DenseMap<uint64_t, int> counts_;
};

// Brings the values of earlier blocks into a later one.
class Crossings {
 public:
  explicit Crossings(Graph& whole) : whole_(whole) {}

  // Call for the blocks in their order.
  void findConstants(mlir::Block& body) {
    for (mlir::Operation& op : body)
      if (!mlir::isa<InputOp, OutputOp, EntropyOp>(op) &&
          llvm::all_of(op.getOperands(), [&](mlir::Value x) { return constants_.contains(x); }))
        constants_.insert(op.getResult(0));
  }

  void resolve(mlir::Block& body) {
    mlir::IRMapping local;
    mlir::OpBuilder builder(whole_.context());
    for (mlir::Operation& op : body) {
      builder.setInsertionPoint(&op);
      for (mlir::OpOperand& use : op.getOpOperands())
        if (use.get().getParentBlock() != &body) use.set(bring(use.get(), builder, local));
    }
  }

 private:
  mlir::Value bring(mlir::Value value, mlir::OpBuilder& builder, mlir::IRMapping& local) {
    if (local.contains(value)) return local.lookup(value);
    mlir::Operation* op = value.getDefiningOp();
    if (constants_.contains(value) || isView(op) || mlir::isa<InputOp, PadOp>(op)) {
      for (mlir::Value operand : op->getOperands()) bring(operand, builder, local);
      return builder.clone(*op, local)->getResult(0);
    }
    const auto [entry, isNew] = variables_.try_emplace(value, 0);
    if (isNew) {
      entry->second = whole_.addVariable();
      mlir::OpBuilder atSource = mlir::OpBuilder::atBlockEnd(op->getBlock());
      OutputOp::create(atSource, op->getLoc(), value, entry->second)
          ->setAttr(kVariableAttribute, builder.getUnitAttr());
    }
    auto load = InputOp::create(builder, op->getLoc(), value.getType(), entry->second);
    load->setAttr(kVariableAttribute, builder.getUnitAttr());
    local.map(value, load.getResult());
    return load;
  }

  Graph& whole_;
  llvm::DenseSet<mlir::Value> constants_;
  llvm::DenseMap<mlir::Value, int> variables_;
};

}  // namespace

void tidy(mlir::Block& body) {
  llvm::for_each(body.getOps<ViewOp>(), dropStretching);
  // Sizes that turn out equal leave needless views.
  for (mlir::Operation& op : body) {
    op.removeAttr(kReluAttribute);
    if (isMarker(&op)) op.getResult(0).replaceAllUsesWith(op.getOperand(0));
    if (!isView(&op) || op.getResult(0).getType() != op.getOperand(0).getType()) continue;
    const Coordinates at = indicesOver(shapeOf(op.getResult(0)));
    if (sourceCoordinates(&op, at) == at) op.getResult(0).replaceAllUsesWith(op.getOperand(0));
  }
  for (mlir::Operation& op : llvm::make_early_inc_range(llvm::reverse(body)))
    if (op.use_empty() && !mlir::isa<OutputOp>(op)) op.erase();
}

Graph::~Graph() {
  // Until they are split, blocks use each other's values.
  if (module_) module_->getOperation()->dropAllReferences();
  for (const EndedBlock& block : endedBlocks_) block.module.get()->dropAllReferences();
}

Expr Graph::addSymbol() { return addSymbol({}); }

Expr Graph::addSymbol(SymbolSource source) {
  if (symbols_.use_count() > 1) symbols_ = std::make_shared<std::vector<SymbolSource>>(*symbols_);
  symbols_->push_back(std::move(source));
  return Expr::symbol(static_cast<int>(symbols_->size()) - 1);
}

Value Graph::addState(const std::string& name, DType dtype, std::span<const Dimension> dimensions) {
  using Kind = SymbolSource::Kind;
  const int number = addVariable();
  StatePort& state = states_.emplace_back(StatePort{name, dtype});
  std::vector<int> order;
  for (const Dimension& dimension : dimensions) {
    const int axis = static_cast<int>(state.shape.size());
    const bool isLength = !dimension.size && axis > 0;
    order.insert(isLength ? order.begin() : order.end(), axis);
    if (dimension.size) {
      state.shape.emplace_back(*dimension.size);
      continue;
    }
    if (isLength && std::exchange(state.lengthAxis, axis))
      planish::fail("state '", name,
                    "' has more than one dynamic axis after its first. Fix the others with a shape");
    const SymbolSource wanted{isLength ? Kind::stateLength : Kind::stateBatch, number, axis,
                              dimension.name.empty() ? toText(name, ".shape[", axis, "]") : dimension.name};
    const auto same = llvm::find_if(symbols(), [&](const SymbolSource& symbol) {
      return symbol.kind == wanted.kind && (!isLength || symbol.name == wanted.name);
    });
    state.shape.push_back(same == symbols().end() ? addSymbol(wanted)
                                                  : Expr::symbol(static_cast<int>(same - symbols().begin())));
  }
  const Value value = load(number, state.shape, dtype);
  value.mlir().setType(typeOf(value.mlir()).withLayout(Layout::ordered(order)));
  return value;
}

void Graph::store(int variable, Value value, const std::optional<Expr>& kept) {
  auto output = OutputOp::create(builder_, location_, value.mlir(), variable);
  output->setAttr(kVariableAttribute, builder_.getUnitAttr());
  if (kept) output->setAttr(kKeptAttribute, ExprsAttr::get(context(), {simplify(*kept)}));
}

Value Graph::load(int variable, const Shape& shape, DType dtype) {
  const Value value = create<InputOp>(shape, dtype, variable);
  value.mlir().getDefiningOp()->setAttr(kVariableAttribute, builder_.getUnitAttr());
  return value;
}

mlir::Block& Graph::bodyOf(size_t block) const {
  return block == currentBlock() ? body() : *endedBlocks_[block].module.get().getBody();
}

std::optional<Device> Graph::placeOf(size_t block) const {
  return block == currentBlock() ? place_ : endedBlocks_[block].place;
}

void Graph::moveTo(std::optional<Device> place) {
  if (place != place_) endBlock();
  place_ = place;
}

size_t Graph::endBlock(const std::optional<SizeFacts>& nextFacts) {
  endedBlocks_.push_back({std::move(module_), facts_, {.next = endedBlocks_.size() + 1}, place_});
  if (nextFacts) facts_ = *nextFacts;
  facts_.forgetChecks();
  replaceModule(mlir::ModuleOp::create(builder_.getUnknownLoc()));
  return endedBlocks_.size() - 1;
}

std::vector<Block> Graph::splitIntoBlocks() {
  endBlock();
  std::vector<bool> isReached(endedBlocks_.size() + 1);
  isReached[0] = true;
  Crossings crossings(*this);
  Loads loads;
  for (size_t state = 0; state < states_.size(); ++state) loads.keep(state);
  for (const auto [number, block] : llvm::enumerate(endedBlocks_)) {
    crossings.findConstants(*block.module->getBody());
    loads.count(*block.module->getBody(), 1);
    for (const SizeRead& read : block.exit.reads) loads.keep(read.variable);
    if (block.exit.call)
      for (const HostCall::Tensor& tensor : block.exit.call->tensors) loads.keep(tensor.variable);
    if (isReached[number]) isReached[block.exit.next] = isReached[block.exit.otherwise] = true;
  }

  std::vector<Block> blocks(endedBlocks_.size());
  for (size_t number = blocks.size(); number-- > 0;) {
    EndedBlock& ended = endedBlocks_[number];
    if (!isReached[number]) ended = {mlir::ModuleOp::create(location_), {}, {}};
    std::unique_ptr<Graph> graph = withModule(std::move(ended.module));
    graph->facts_ = ended.facts;
    graph->place_ = ended.place;
    loads.dropUnloadedStores(graph->body());
    loads.count(graph->body(), -1);
    tidy(graph->body());
    crossings.resolve(graph->body());
    graph->simplifySizes();
    tidy(graph->body());
    loads.count(graph->body(), 1);
    blocks[number] = {std::move(graph), std::move(ended.exit)};
  }
  endedBlocks_.clear();
  regions_.clear();
  return blocks;
}

}  // namespace planish::ir
