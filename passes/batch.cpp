// Batching: records a tape again with one more axis, the first, on every value that varies from item to item.
#include "ir/known_elements.h"
#include "passes/transforms.h"

namespace planish::passes {
namespace {

using namespace ir;  // NOLINT(*-using-namespace): rules are written in the builder's words

constexpr const char* kItemAttribute = "item";

template <class Item>
std::vector<Item> prefixed(const Item& first, llvm::ArrayRef<Item> rest) {
  std::vector<Item> all{first};
  llvm::append_range(all, rest);
  return all;
}

std::vector<int> shiftedAxes(llvm::ArrayRef<int> axes) {
  std::vector<int> shifted;
  for (const int axis : axes) shifted.push_back(axis + 1);
  return shifted;
}

class Batcher {
 public:
  Batcher(const Values& items, const Values& batches) : graph_(items[0].graph()), count_(batches[0].size(0)) {
    for (const auto [item, batch] : llvm::zip_equal(items, batches)) batches_[item.mlir()] = batch;
  }

  Values run(const Tape& tape, const Values& results) {
    const std::optional<Device> outside = graph_.place();
    for (const Step& step : tape) {
      if (llvm::none_of(step.operands(), [&](mlir::Value operand) { return varies(operand); })) continue;
      graph_.moveTo(step.place);
      graph_.beginNode(nodeOf(step.results()[0].getDefiningOp()));
      const Values batched = step.op ? Values{batchOperation(step.op)} : batchRegion(step);
      for (const auto [result, batch] : llvm::zip(step.results(), batched))
        batches_[result] = reshape(batch, batchShape(result));
    }
    graph_.moveTo(outside);
    Values wanted;
    for (const Value& result : results) wanted.push_back(all(result.mlir()));
    return wanted;
  }

 private:
  bool varies(mlir::Value value) const { return batches_.contains(value); }
  Shape batchShape(mlir::Value value) const {
    return graph_.simplify(prefixed<Expr>(count_, shapeOf(value)));
  }

  Value all(mlir::Value value) const {
    if (varies(value)) return batches_.lookup(value);
    return view(graph_(value), batchShape(value),
                [](const Coordinates& at) { return Coordinates(at.begin() + 1, at.end()); });
  }

  // The items side by side in the operation's own first axis.
  Value merged(mlir::Value value) const {
    Shape shape = shapeOf(value);
    shape[0] = shape[0] * count_;
    return reshape(all(value), shape);
  }

  // Repeats an operation on other operands, with a result of another shape.
  Value repeated(mlir::Operation* op, const Shape& shape,
                 llvm::function_ref<Value(mlir::Value)> operandFor) const {
    llvm::SmallVector<mlir::Value> operands;
    for (mlir::Value operand : op->getOperands()) operands.push_back(operandFor(operand).mlir());
    mlir::Operation* copy = graph_.builder().clone(*op);
    copy->setOperands(operands);
    copy->getResult(0).setType(
        TensorType::get(graph_.context(), graph_.simplify(shape), dtypeOf(op->getResult(0))));
    return graph_(copy->getResult(0));
  }

  static IndexMap indexMap(const Coordinates& coordinates, bool sourceVaries) {
    return [&coordinates, sourceVaries](const Coordinates& at) {
      Coordinates source(sourceVaries ? 1 : 0, at[0]);
      for (const Expr& coordinate : coordinates) source.push_back(coordinate.at(std::span(at).subspan(1)));
      return source;
    };
  }

  Value batchGather(GatherOp op) const {
    const bool sourceVaries = varies(op.getSource());
    Values indices;
    for (mlir::Value index : op.getIndices()) indices.push_back(all(index));
    return gather(sourceVaries ? all(op.getSource()) : graph_(op.getSource()), batchShape(op),
                  indexMap(op.getCoordinates(), sourceVaries), indices,
                  sourceVaries ? shiftedAxes(op.getAxes()) : op.getAxes().vec());
  }

  // Items that share one operand become more rows, or more columns, of a single product.
  Value batchContraction(ContractionOp op) const {
    const Shape shape = shapeOf(op);
    const Expr depth = shapeOf(op.getLhs())[2];
    if (!varies(op.getRhs())) {
      const Value rows = reshape(moveAxis(all(op.getLhs()), 0, 1), {shape[0], count_ * shape[1], depth});
      return moveAxis(reshape(contraction(rows, graph_(op.getRhs())), {shape[0], count_, shape[1], shape[2]}),
                      1, 0);
    }
    if (varies(op.getLhs())) return contraction(merged(op.getLhs()), merged(op.getRhs()));
    const Value columns = reshape(moveAxis(all(op.getRhs()), 0, 2), {shape[0], depth, count_ * shape[2]});
    return moveAxis(
        reshape(contraction(graph_(op.getLhs()), columns), {shape[0], shape[1], count_, shape[2]}), 2, 0);
  }

  Value batchOperation(mlir::Operation* owner) {
    const mlir::Value result = owner->getResult(0);
    const auto inFirstAxis = [&](llvm::function_ref<Value(mlir::Value)> operandFor) {
      Shape shape = shapeOf(result);
      shape[0] = shape[0] * count_;
      return repeated(owner, shape, operandFor);
    };
    const auto each = [&](mlir::Value operand) { return all(operand); };
    return llvm::TypeSwitch<mlir::Operation*, Value>(owner)
        .Case<ReshapeOp, CopyOp>([&](auto op) { return all(op.getSource()); })
        .Case([&](TransposeOp op) {
          return transpose(all(op.getSource()), prefixed<int>(0, shiftedAxes(op.getPermutation())));
        })
        .Case([&](ViewOp op) {
          return view(all(op.getSource()), batchShape(op), indexMap(op.getCoordinates(), true));
        })
        .Case([&](PadOp op) {
          const Value padded = repeated(op, batchShape(op), each);
          padded.definedBy<PadOp>().setBefore(prefixed<Expr>(0, op.getBefore()));
          return padded;
        })
        .Case([&](ConcatOp op) {
          const Value joined = repeated(op, batchShape(op), each);
          joined.definedBy<ConcatOp>().setAxis(op.getAxis() + 1);
          return joined;
        })
        .Case([&](GatherOp op) { return batchGather(op); })
        .Case([&](ContractionOp op) { return batchContraction(op); })
        .Case([&](AttentionOp) { return inFirstAxis([&](mlir::Value operand) { return merged(operand); }); })
        .Case([&](ConvolutionOp op) {
          if (!varies(op.getFilter()))
            return inFirstAxis([&](mlir::Value x) { return varies(x) ? merged(x) : graph_(x); });
          const auto [tape, decomposed] = recordDecomposition(graph_, op);
          return run(tape, {decomposed})[0];
        })
        // The rest work on single elements or on trailing axes.
        .Default([&](mlir::Operation* op) { return repeated(op, batchShape(result), each); });
  }

  Values batchRegion(const Step& step) {
    const Region& region = *step.region;
    if (!region.condition) graph_.fail(region.name, " cannot take values that vmap maps over");
    const auto side = [&](size_t which) {
      return [&, which] { return run(step.sides[which], region.given[which]); };
    };
    return branch(graph_, *region.condition, side(0), side(1));
  }

  Graph& graph_;
  Expr count_;
  llvm::DenseMap<mlir::Value, Value> batches_;
};

}  // namespace

Value itemOf(Value batch) {
  Graph& graph = batch.graph();
  const Value item =
      graph.create<InputOp>({batch.shape().begin() + 1, batch.shape().end()}, batch.dtype(), 0);
  item.mlir().getDefiningOp()->setAttr(kItemAttribute, graph.builder().getUnitAttr());
  return item;
}

bool isItem(mlir::Operation* op) { return op->hasAttr(kItemAttribute); }

Values applyToBatch(const Tape& tape, const Values& items, const Values& batches, const Values& results) {
  return Batcher(items, batches).run(tape, results);
}

}  // namespace planish::passes
