// Decides which values are stored. Each of those becomes a fusion that computes it from other stored values.
#include "ir/composites.h"
#include "passes/matching.h"
#include "passes/passes.h"

namespace planish::passes {
namespace {

constexpr const char* kConstantAttribute = "constant";
constexpr const char* kStartsAttribute = "starts";
// Bounds the time that one kernel takes to compile, and the depth of the emitters' recursion.
constexpr int kMostFusedOperations = 128;
constexpr size_t kMostRecomputations = 2;
// Each view on the way from a kernel's result to an input can multiply the length of its coordinates.
constexpr double kMostIndexGrowth = 4096;

int indexGrowthOf(mlir::Operation* op) {
  if (!mlir::isa<ir::ViewOp, ir::ReshapeOp>(op)) return 1;
  return std::max(ir::indexUses(ir::sourceCoordinates(op, ir::indicesOver(ir::shapeOf(op->getResult(0))))),
                  1);
}

// How many more values a kernel reads, at most, if it computes this one.
int addedInputs(mlir::Operation* op) {
  const auto isRead = [](mlir::Value operand) { return !beforeMoves(operand).getDefiningOp<ir::SplatOp>(); };
  return std::max(static_cast<int>(llvm::count_if(op->getOperands(), isRead)) - 1, 0);
}

struct BlockOrder {
  bool operator()(mlir::Operation* a, mlir::Operation* b) const { return a != b && a->isBeforeInBlock(b); }
};

class Planner {
 public:
  Planner(ir::Graph& graph, const Constness& isConstant, llvm::DenseSet<mlir::Operation*> prologues)
      : isConstant_(isConstant), prologues_(std::move(prologues)) {
    for (mlir::Operation& op : graph.body()) storeWhatMustBe(&op);
    // A sum of two products goes to the later one.
    for (mlir::Operation& op : llvm::reverse(graph.body()))
      if (ir::isHero(&op) && !prologues_.contains(&op)) growEpilogue(&op);
    for (mlir::Operation& op : llvm::reverse(graph.body()))
      if (op.getNumResults() == 1) place(&op);
  }

  bool isStored(mlir::Value value) const { return stored_.contains(value); }

 private:
  // The stored value whose kernel reads, and a hash of the index maps on the way.
  using Reading = std::pair<mlir::Value, size_t>;

  // Costs nothing, or less than storing it would, to repeat in every kernel that reads it.
  bool isFree(mlir::Operation* op) const {
    return onlyMoves(op) || mlir::isa<ir::SplatOp, ir::IotaOp, ir::ElementsOp>(op) ||
           isConstant_.isEncoded(op->getResult(0));
  }

  void storeBehindMoves(mlir::Value value) {
    if (const mlir::Value root = beforeMoves(value); !isFree(root.getDefiningOp())) stored_.insert(root);
  }

  void storeWhatMustBe(mlir::Operation* op) {
    if (mlir::isa<ir::OutputOp>(op)) {
      stored_.insert(op->getOperand(0));
      return;
    }
    if (mlir::isa<ir::InputOp, ir::ConstantOp, ir::CopyOp, ir::EntropyOp>(op))
      stored_.insert(op->getResult(0));
    // These work in their result's memory.
    if (mlir::isa<ir::SortOp, ir::ScatterOp>(op)) stored_.insert(op->getResult(0));
    for (mlir::Value operand : multiplicands(op).drop_back(op->hasAttr(kDecodesAttribute) ? 1 : 0))
      if (!op->hasAttr(kOneRowAttribute)) stored_.insert(ir::operandRoot(operand));
    if (rereadsSource(op)) storeBehindMoves(op->getOperand(0));
    if (isConstant_(op->getResult(0))) return;
    for (mlir::Value operand : op->getOperands())
      if (isConstant_(operand)) storeBehindMoves(operand);
  }

  // Where `op` has the hero's element, if it can follow the values in `places` in one kernel.
  std::optional<ir::Coordinates> follow(mlir::Operation* op,
                                        const llvm::DenseMap<mlir::Value, ir::Coordinates>& places) const {
    if (kernelOf_.contains(op) || prologues_.contains(op)) return std::nullopt;
    if (ir::isPermutation(op)) return ir::resultCoordinates(op, places.at(op->getOperand(0)));
    if (!mlir::isa<ir::MapOp, ir::CopyOp>(op)) return std::nullopt;
    if (const ir::TensorType type = ir::typeOf(op->getResult(0)); type.layout().hasPadding(type.shape()))
      return std::nullopt;
    std::optional<ir::Coordinates> place;
    for (mlir::Value operand : op->getOperands()) {
      const auto found = places.find(operand);
      if (found == places.end()) continue;
      if (place && *place != found->second) return std::nullopt;
      place = found->second;
    }
    return place;
  }

  // Takes in the hero's users in order, up to the last point at which just one value is still needed outside.
  void growEpilogue(mlir::Operation* hero) {
    llvm::DenseMap<mlir::Value, ir::Coordinates> places{
        {hero->getResult(0), ir::indicesOver(ir::shapeOf(hero->getResult(0)))}};
    std::vector<mlir::Operation*> taken{hero};
    std::set<mlir::Operation*, BlockOrder> waiting;
    size_t kept = 1;
    int inputs = 1 + addedInputs(hero);
    while (!isStored(taken.back()->getResult(0)) && std::ssize(taken) < kMostFusedOperations) {
      waiting.insert(taken.back()->user_begin(), taken.back()->user_end());
      mlir::Operation* next = waiting.extract(waiting.begin()).value();
      auto place = follow(next, places);
      inputs += addedInputs(next);
      if (!place || inputs > kMostKernelInputs) break;
      places[next->getResult(0)] = std::move(*place);
      taken.push_back(next);
      if (waiting.empty() && (!ir::isPermutation(next) || isStored(next->getResult(0)))) kept = taken.size();
    }
    taken.resize(kept);
    const mlir::Value result = taken.back()->getResult(0);
    stored_.insert(result);
    for (mlir::Operation* op : taken) {
      kernelOf_[op] = result;
      addedInputs_[result] += addedInputs(op);
    }
  }

  // Runs after all users of `op` have been placed.
  void place(mlir::Operation* op) {
    const mlir::Value value = op->getResult(0);
    llvm::SmallSetVector<Reading, 2> readings = std::move(readings_[value]);
    if (kernelOf_.contains(op)) {
      readings.clear();
      readings.insert({kernelOf_[op], 0});
    } else if (!isStored(value) && !isFree(op)) {
      const mlir::Value kernel = readings.front().first;
      if (readings.size() > kMostRecomputations || readings.back().first != kernel ||
          ++sizes_[kernel] > kMostFusedOperations || indexGrowth_.lookup(value) > kMostIndexGrowth ||
          addedInputs_[kernel] + addedInputs(op) >= kMostKernelInputs)
        stored_.insert(value);
      else
        addedInputs_[kernel] += addedInputs(op);
    }
    if (isStored(value)) {
      addedInputs_.try_emplace(value, addedInputs(op));
      readings.clear();
      readings.insert({value, 0});
    }
    const double growth = (isStored(value) ? 1 : indexGrowth_.lookup(value)) * indexGrowthOf(op) + 1;
    for (mlir::Value operand : op->getOperands())
      indexGrowth_[operand] = std::max(indexGrowth_.lookup(operand), growth);
    for (mlir::OpOperand& operand : op->getOpOperands())
      for (const auto& [kernel, path] : readings)
        readings_[operand.get()].insert(
            {kernel,
             mlir::isa<ir::MapOp>(op) ? path : static_cast<size_t>(llvm::hash_combine(path, &operand))});
  }

  const Constness& isConstant_;
  llvm::DenseSet<mlir::Operation*> prologues_;
  llvm::DenseSet<mlir::Value> stored_;
  // Of heroes and their epilogues.
  llvm::DenseMap<mlir::Operation*, mlir::Value> kernelOf_;
  llvm::DenseMap<mlir::Value, llvm::SmallSetVector<Reading, 2>> readings_;
  llvm::DenseMap<mlir::Value, int> sizes_;
  llvm::DenseMap<mlir::Value, int> addedInputs_;
  llvm::DenseMap<mlir::Value, double> indexGrowth_;
};

void decomposeRowProgram(ir::Graph& graph, mlir::Operation* composite) {
  mlir::OpOperand& use = *composite->use_begin();
  ir::decompose(graph, composite);
  use.get().getDefiningOp()->setAttr(kRowProgramAttribute, graph.builder().getUnitAttr());
}

// Copies all that `result` needs since the last stored values into a new fusion.
ir::FusionOp outline(ir::Graph& graph, mlir::Value result, const Planner& planner,
                     const Constness& isConstant) {
  llvm::SetVector<mlir::Operation*> members;
  llvm::SetVector<mlir::Value> inputs;
  // What is decoded into memory for another kernel is not there yet while compiling.
  const auto isInput = [&](mlir::Value operand) {
    return planner.isStored(operand) && (isConstant(operand) || !isConstant(result));
  };
  members.insert(result.getDefiningOp());
  for (size_t next = 0; next < members.size(); ++next)
    for (mlir::Value operand : members[next]->getOperands())
      isInput(operand) ? inputs.insert(operand) : members.insert(operand.getDefiningOp());
  const auto hero = llvm::find_if(members, ir::isHero);
  const mlir::Location location = hero != members.end() ? (*hero)->getLoc() : result.getLoc();

  mlir::OpBuilder builder(result.getDefiningOp());
  auto fusion = ir::FusionOp::create(builder, location, result.getType(), inputs.getArrayRef());
  if (isConstant(result)) fusion->setAttr(kConstantAttribute, builder.getUnitAttr());
  fusion->setAttr(kConstantInputsAttribute,
                  builder.getDenseBoolArrayAttr(llvm::map_to_vector(inputs, std::cref(isConstant))));
  mlir::Block* body = builder.createBlock(&fusion.getRegion());
  mlir::IRMapping inside;
  for (mlir::Value input : inputs) inside.map(input, body->addArgument(input.getType(), location));
  // Operands first, in an order that depends on nothing outside, so that equal kernels look equal.
  const std::function<mlir::Value(mlir::Value)> cloned = [&](mlir::Value value) {
    if (!inside.contains(value)) {
      llvm::for_each(value.getDefiningOp()->getOperands(), cloned);
      builder.clone(*value.getDefiningOp(), inside);
    }
    return inside.lookup(value);
  };
  ir::YieldOp::create(builder, location, cloned(result));

  if (hero != members.end() && mlir::isa<ir::SoftmaxOp, ir::NormalizeOp>(*hero)) {
    decomposeRowProgram(graph, inside.lookup(*hero));
    body->getTerminator()->getOperand(0).setType(result.getType());
    dropUnused(*body);
  }
  for (const ir::NormalizeOp prologue : llvm::to_vector(body->getOps<ir::NormalizeOp>())) {
    ir::decompose(graph, prologue);
    dropUnused(*body);
  }
  return fusion;
}

void noteBufferStarts(ir::FusionOp fusion) {
  const auto startOf = [](mlir::Value buffer) {
    for (mlir::Operation* user : buffer.getUsers())
      if (const auto kept = user->getAttrOfType<ir::ExprsAttr>(ir::kKeptAttribute)) return kept.value()[0];
    return ir::Expr();
  };
  ir::Shape starts;
  llvm::append_range(starts, llvm::map_range(fusion.getInputs(), startOf));
  starts.push_back(startOf(fusion.getResult(0)));
  if (starts != ir::Shape(starts.size()))
    fusion->setAttr(kStartsAttribute, ir::ExprsAttr::get(fusion.getContext(), starts));
}

// Weights that must be decoded into memory then take turns in it.
void decodeLate(ir::Graph& graph, const Constness& isConstant) {
  for (mlir::Operation* op : llvm::to_vector(llvm::make_pointer_range(llvm::reverse(graph.body()))))
    if (op->getNumResults() == 1 && isConstant.isEncoded(op->getResult(0)))
      op->moveBefore(*llvm::min_element(op->getUsers(), BlockOrder()));
}

}  // namespace

void fuse(ir::Graph& graph) {
  dropUnused(graph.body());
  llvm::DenseSet<mlir::Operation*> prologues = copyPrologues(graph);
  const Constness isConstant(graph);
  decodeLate(graph, isConstant);
  const Planner planner(graph, isConstant, std::move(prologues));
  std::vector<std::pair<mlir::Value, ir::FusionOp>> fusions;
  for (mlir::Operation& op : graph.body())
    if (!mlir::isa<ir::InputOp, ir::ConstantOp, ir::OutputOp>(op) && planner.isStored(op.getResult(0)))
      fusions.emplace_back(op.getResult(0), outline(graph, op.getResult(0), planner, isConstant));
  for (auto& [value, fusion] : fusions) value.replaceAllUsesWith(fusion.getResult(0));
  dropUnused(graph.body());
  llvm::for_each(graph.body().getOps<ir::FusionOp>(), noteBufferStarts);
}

std::vector<ir::Expr> bufferStarts(ir::FusionOp fusion) {
  const auto starts = fusion->getAttrOfType<ir::ExprsAttr>(kStartsAttribute);
  return starts ? starts.value() : ir::Shape();
}

bool isConstantFusion(ir::FusionOp fusion) { return fusion->hasAttr(kConstantAttribute); }

std::vector<ir::FusionOp> runTimeFusions(const ir::Graph& fused) {
  std::vector<ir::FusionOp> fusions;
  llvm::copy_if(fused.body().getOps<ir::FusionOp>(), std::back_inserter(fusions),
                std::not_fn(isConstantFusion));
  return fusions;
}

bool isConstantInput(ir::FusionOp fusion, size_t position) {
  return fusion->getAttrOfType<mlir::DenseBoolArrayAttr>(kConstantInputsAttribute)[position];
}

}  // namespace planish::passes
