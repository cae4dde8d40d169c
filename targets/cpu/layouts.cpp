#include "targets/cpu/layouts.h"

#include <numeric>

#include "passes/matching.h"
#include "passes/passes.h"
#include "targets/common/encoded_weights.h"
#include "targets/cpu/attention.h"
#include "targets/cpu/product_schedule.h"

namespace planish::cpu {
namespace {

using ir::Coordinates;

void storeAs(ir::Graph& graph, mlir::OpOperand& use, const ir::Layout& layout,
             std::optional<DType> storage = {}) {
  graph.insertBefore(use.getOwner());
  use.set(copy(graph(use.get()), layout, storage.value_or(ir::dtypeOf(use.get()))).mlir());
}

bool isConsecutiveAlong(mlir::Value value, size_t axis) {
  const ir::Run run = ir::longestRun(value, axis);
  return run.length == ir::shapeOf(value)[axis] && (run.stride == 1 || run.length == 1);
}

// Checking for padding once in a few elements costs more than writing the padding out.
void storePaddingOfShortRuns(ir::Graph& graph, mlir::OpOperand& lhs) {
  const ir::Run run = ir::longestRun(lhs.get(), 2);
  if (run.stride == 1 && passes::typicalSize(run.length) >= kShortestRun) return;
  mlir::OpOperand* use = &lhs;
  while (ir::isView(use->get().getDefiningOp())) use = &use->get().getDefiningOp()->getOpOperand(0);
  if (use->get().getDefiningOp<ir::PadOp>()) storeAs(graph, *use, ir::typeOf(use->get()).layout());
}

// A transposed operand's elements lie whole rows apart. At such strides they crowd into a few sets of each
// cache, and are fetched again for every panel.
void storeTransposedInStrips(ir::Graph& graph, ir::ContractionOp product, const RegisterTile& tile) {
  constexpr int64_t kCrowdedStride = 128;
  constexpr int64_t kLeastDepth = 256;
  constexpr int64_t kLeastColumns = 96;
  const int strip = std::lcm(tile.rows, 8);
  const ir::Run run = ir::longestRun(product.getLhs(), 2);
  if (run.length == ir::shapeOf(product.getLhs())[2] && run.stride != 0 &&
      run.stride.knownDivisor() % kCrowdedStride == 0 && passes::typicalSize(run.length) >= kLeastDepth &&
      passes::typicalSize(ir::shapeOf(product)[2]) >= kLeastColumns)
    storeAs(graph, product.getLhsMutable(), ir::Layout({{0}, {1, strip}, {2}, {1, 1, strip}}));
}

mlir::OpOperand& useOfRoot(mlir::OpOperand& operand) {
  mlir::OpOperand* use = &operand;
  while (use->get() != ir::operandRoot(use->get())) use = &use->get().getDefiningOp()->getOpOperand(0);
  return *use;
}

void storeRootAs(ir::Graph& graph, mlir::OpOperand& operand, DType storage) {
  const mlir::Value root = ir::operandRoot(operand.get());
  if (ir::typeOf(root).storage() == storage) return;
  graph.insertAfter(root.getDefiningOp());
  useOfRoot(operand).set(copy(graph(root), ir::typeOf(root).layout(), storage).mlir());
}

// One load takes a whole step of a row. Whatever fills the last step meets zeros in the right operand.
// Rows that are gathered for tile registers need only runs that are worth a load.
void storeInWholeSteps(ir::Graph& graph, mlir::OpOperand& lhs, const RegisterTile& tile) {
  constexpr int64_t kShortestGatheredRun = 8;
  const int step = tile.step();
  const auto hasWholeSteps = [&] {
    const ir::Run run = ir::longestRun(lhs.get(), 2);
    return run.stride == 1 && (tile.inTileRegisters ? passes::typicalSize(run.length) >= kShortestGatheredRun
                                                    : run.length.knownDivisor() % step == 0);
  };
  const DType storage = tile.dot.lhs;
  if (hasWholeSteps()) return storeRootAs(graph, lhs, storage);
  // Windows repeat their source's elements, so it is better to reorder that, if some order will do.
  mlir::OpOperand& use = useOfRoot(lhs);
  const mlir::Value root = use.get();
  for (const int innermost : llvm::seq(graph(root).rank())) {
    std::vector<int> order = ir::typeOf(root).layout().order(ir::typeOf(root).rank());
    std::erase(order, innermost);
    order.push_back(innermost);
    storeAs(graph, use, ir::Layout::ordered(order), storage);
    if (hasWholeSteps()) return;
    use.set(root);
  }
  storeAs(graph, lhs, ir::Layout({{0}, {1}, {2, step}, {2, 1, step}}), storage);
}

// What is compared, or chosen from by a reduction. A maximum is rounded, and must then still equal its
// element.
llvm::DenseSet<mlir::Value> comparedValues(ir::Graph& graph) {
  using enum ir::ScalarOp;
  llvm::DenseSet<mlir::Value> compared;
  for (mlir::Operation& op : llvm::reverse(graph.body())) {
    auto map = mlir::dyn_cast<ir::MapOp>(op);
    auto reduce = mlir::dyn_cast<ir::ReduceOp>(op);
    const auto isOneOf = [&](std::initializer_list<ir::ScalarOp> functions) {
      return map && llvm::is_contained(functions, map.getFunction());
    };
    const bool chooses =
        reduce && llvm::is_contained({ir::Reduction::minimum, ir::Reduction::maximum}, reduce.getReduction());
    const bool passesOn = passes::onlyMoves(&op) || mlir::isa<ir::ConcatOp, ir::GatherOp>(op) ||
                          isOneOf({cast, select, minimum, maximum});
    if (chooses || mlir::isa<ir::SortOp>(op) || isOneOf({equal, less, lessEqual}) ||
        (passesOn && compared.contains(op.getResult(0))))
      compared.insert_range(op.getOperands());
  }
  return compared;
}

// Arithmetic is in float32 anyway. Keeping its results so saves rounding errors, and conversions in inner
// loops.
void storeResultsWide(ir::Graph& graph, const passes::Constness& isConstant) {
  const llvm::DenseSet<mlir::Value> compared = comparedValues(graph);
  for (mlir::Operation& op : graph.body()) {
    if (!ir::isHero(&op) && !mlir::isa<ir::MapOp>(op)) continue;
    mlir::Value value = op.getResult(0);
    if (isHalf(ir::dtypeOf(value)) && !isConstant.isStatic(value) && !compared.contains(value) &&
        llvm::none_of(op.getUsers(), llvm::IsaPred<ir::OutputOp>))
      value.setType(ir::typeOf(value).withStorage(DType::f32));
  }
}

// Each stage of weights would gather them again.
void storeOftenGatheredRows(ir::Graph& graph, ir::ContractionOp product, const Processor& processor) {
  constexpr int64_t kMostGatherings = 3;
  const ProductSchedule schedule = scheduleProduct(product, processor);
  const int lanes = kTileRows * schedule.tile.step();
  // Naming the runs in the layout spares their copy a division for each vector.
  const int64_t run = ir::longestRun(product.getLhs(), 2).length.knownDivisor();
  if (!strideOfWholeRows(product.getLhs(), lanes) &&
      ir::shapeOf(product.getLhs())[2].knownDivisor() % lanes == 0 &&
      passes::typicalSize(ir::shapeOf(product)[2]) >
          kMostGatherings * schedule.panelsPerStage * schedule.tile.width())
    storeAs(graph, product.getLhsMutable(), ir::Layout({{0}, {1}, {2, run}, {2, 1, run}}),
            schedule.tile.dot.lhs);
}

// It loses by operands that must be decoded or rearranged on every run, as an image's odd windows must.
bool gainsFromBf16(ir::ContractionOp product, const Processor& processor,
                   const passes::Constness& isConstant) {
  constexpr int64_t kRowsWorthPacking = 64;
  const RegisterTile tile = chooseTile(product, processor);
  if (!tile.inTileRegisters && ir::shapeOf(product.getLhs())[2].knownDivisor() % tile.step() != 0)
    return false;
  return !isConstant.isEncoded(product.getRhs()) &&
         (isConstant(product.getRhs()) || passes::typicalSize(ir::shapeOf(product)[1]) >= kRowsWorthPacking);
}

// What stays in float32 reads operands that were not narrowed.
void choosePrecisions(ir::Graph& graph, const Processor& processor, const passes::Constness& isConstant) {
  for (mlir::Operation& op : graph.body()) {
    if (!op.hasAttr("precision")) continue;
    auto product = mlir::dyn_cast<ir::ContractionOp>(op);
    if (product ? gainsFromBf16(product, processor, isConstant)
                : attendsInTiles(mlir::cast<ir::AttentionOp>(op), processor))
      continue;
    op.removeAttr("precision");
    for (mlir::Value root : llvm::map_range(passes::multiplicands(&op), ir::operandRoot))
      root.setType(ir::typeOf(root).withStorage(DType::f32));
  }
}

// Sorting the rows pays if they are deep, and meet enough columns.
void chooseNarrowSums(ir::Graph& graph, ir::ContractionOp product, const Processor& processor) {
  constexpr int64_t kLeastDepth = 64;
  constexpr int64_t kLeastColumns = 32;
  const ir::Shape& weights = ir::shapeOf(product.getRhs());
  const ir::Run run = ir::longestRun(product.getLhs(), 2);
  if (!processor.dot.narrowIntrinsic || ir::dtypeOf(product.getRhs()) == ir::dtypeOf(product) ||
      weights[1].asConstant() < kLeastDepth || weights[2].asConstant() < kLeastColumns || run.stride != 1 ||
      run.length.knownDivisor() % kNarrowGroup != 0)
    return;
  product->setAttr(kNarrowSumsAttribute, graph.builder().getUnitAttr());
  graph.insertBefore(product);
  if (ir::dtypeOf(product.getLhs()) == DType::i16)
    product.getRhsMutable().set((cast(graph(product.getRhs()), DType::u8) + kWeightBias).mlir());
}

void layOutProduct(ir::Graph& graph, ir::ContractionOp product, const Processor& processor,
                   const passes::Constness& isConstant) {
  const RegisterTile tile = chooseTile(product, processor);
  const bool isEncoded = isConstant.isEncoded(product.getRhs());
  // The kernel spreads these elements one at a time, and for each panel.
  if (tile.step() == 1 && !isConstant(product.getLhs()) && isHalf(ir::dtypeOf(product.getLhs())))
    storeRootAs(graph, product.getLhsMutable(), DType::f32);
  storePaddingOfShortRuns(graph, product.getLhsMutable());
  if (tile.step() == 1 && !isConstant.isStatic(product.getLhs()))
    storeTransposedInStrips(graph, product, tile);
  if (tile.step() > 1) storeInWholeSteps(graph, product.getLhsMutable(), tile);
  if (tile.inTileRegisters) storeOftenGatheredRows(graph, product, processor);
  const codegen::Packing packing{[&](DType, int64_t) { return tile.panels(); },
                                 tile.lanes == passes::kTableEntries};
  if (isEncoded && tile.step() == 1 && packEncodedWeights(graph, product, packing, isConstant))
    return product->setAttr(passes::kDecodesAttribute, graph.builder().getUnitAttr());
  const bool isReadOnce = provablyAtMost(ir::shapeOf(product)[1], 2 * tile.rows);
  if (isConstant(product.getRhs()) || tile.step() > 1 || !isReadOnce ||
      !isConsecutiveAlong(product.getRhs(), 2))
    storeAs(graph, product.getRhsMutable(), tile.panels(),
            product.getPrecision() ? DType::bf16 : ir::dtypeOf(product.getRhs()));
}

// A table that is also a product's weights, as tied embeddings are, is read from the product's panels.
void shareWeights(ir::Graph& graph, ir::ContractionOp product) {
  const ir::TensorType panels = ir::typeOf(product.getRhs());
  const ir::Shape& shape = panels.shape();
  const Coordinates at = ir::indicesOver(shape);
  const ir::Access table = ir::traceViews(product.getRhs().getDefiningOp()->getOperand(0), at);
  const ir::Shape tableShape{shape[2], shape[1]};
  if (table.coordinates != Coordinates{at[2], at[1]} || ir::shapeOf(table.root) != tableShape) return;
  mlir::Value root = table.root;
  const auto isLookedUp = [](mlir::OpOperand& use) {
    return mlir::isa<ir::GatherOp>(use.getOwner()) && use.getOperandNumber() == 0;
  };
  if (llvm::none_of(root.getUses(), isLookedUp)) return;
  graph.insertAfter(root.getDefiningOp());
  const ir::Value turned =
      view(graph(root), shape, [](const Coordinates& i) { return Coordinates{i[2], i[1]}; });
  const ir::Value packed = copy(turned, panels.layout(), panels.storage());
  product.getRhsMutable().set(packed.mlir());
  const ir::Value rows =
      view(packed, tableShape, [](const Coordinates& i) { return Coordinates{0, i[1], i[0]}; });
  root.replaceUsesWithIf(rows.mlir(), isLookedUp);
}

// Scores have a query in each lane.
void layOutBias(ir::Graph& graph, mlir::OpOperand& bias) {
  const ir::Shape& shape = ir::shapeOf(bias.get());
  const Coordinates at = ir::indicesOver(shape);
  const ir::Access access = ir::traceViews(bias.get(), at);
  if (const auto stride = ir::strideAlong(access.offset(), at[2]); stride && stride->bounds().high <= 1)
    return;
  std::vector<int> order;
  for (const bool followsQuery : {false, true})
    for (const auto [axis, position] : llvm::enumerate(access.coordinates))
      if (position.dependsOn(at[2]) == followsQuery) order.push_back(static_cast<int>(axis));
  graph.insertBefore(bias.getOwner());
  const ir::Value stored = copy(graph(access.root), ir::Layout::ordered(order), ir::dtypeOf(access.root));
  bias.set(view(stored, shape, [&](const Coordinates&) { return access.coordinates; }).mlir());
}

void layOutAttention(ir::Graph& graph, ir::AttentionOp attention) {
  if (!isConsecutiveAlong(attention.getValue(), 3)) storeAs(graph, attention.getValueMutable(), {});
  if (attention.getBias() && !attention.getPrecision()) layOutBias(graph, attention.getMasksMutable()[0]);
}

}  // namespace

void chooseLayouts(ir::Graph& graph, const Processor& processor) {
  for (ir::ContractionOp product : graph.body().getOps<ir::ContractionOp>())
    chooseNarrowSums(graph, product, processor);
  const passes::Constness isConstant(graph);
  storeResultsWide(graph, isConstant);
  choosePrecisions(graph, processor, isConstant);
  for (ir::ContractionOp product : graph.body().getOps<ir::ContractionOp>()) {
    const bool hasWeights = isConstant(product.getRhs());
    layOutProduct(graph, product, processor, isConstant);
    if (hasWeights) shareWeights(graph, product);
  }
  for (const ir::AttentionOp attention : graph.body().getOps<ir::AttentionOp>())
    layOutAttention(graph, attention);
}

}  // namespace planish::cpu
