// Records calls of host functions, the collective ones too, and hands applications' operators to the
// importer.
#include "planish/custom.h"

#include "compiler/onnx/single_operator.h"
#include "compiler/recording/recorder.h"
#include "planish/distributed.h"
#include "runtime/collectives.h"

namespace planish {
namespace {

importer::Results recordNode(const OperatorDefinition& definition, const importer::Node& node) {
  std::optional<Recorder> own;
  if (!isRecording() || &Recorder::current().graph() != &node.graph()) own.emplace(node.graph());
  const Recorder& recorder = Recorder::current();
  std::vector<std::optional<Array>> inputs(node.inputCount());
  for (const auto [position, input] : llvm::enumerate(inputs))
    if (const ir::Value value = node.optionalInput(position)) input = recorder.array(value);
  const auto attributes = attributesOf(node);
  const std::string title = node.graph().prefix();
  try {
    const ir::Values results = recorder(definition(inputs, attributes));
    return std::vector<importer::Binding>(results.begin(), results.end());
  } catch (const Error& error) {
    fail(title, error.what());
  }
}

Array collective(std::string_view operation, const Arrays& inputs, const Extents& shape) {
  return callFunction(toText(kCollectivePrefix, operation), inputs, {{inputs[0].dtype(), shape}})[0];
}

}  // namespace

Arrays callFunction(const std::string& name, const Arrays& inputs, const std::vector<ArrayType>& results) {
  const Recorder& recorder = Recorder::begin("function '" + name + "'");
  std::vector<std::pair<DType, ir::Shape>> types;
  types.reserve(results.size());
  for (const ArrayType& result : results) types.emplace_back(result.dtype, recorder(result.shape));
  return recorder.arrays(callHost(recorder.graph(), name, recorder(inputs), types));
}

void registerOperator(const std::string& name, OperatorDefinition definition) {
  if (!llvm::is_contained(name, '.') || importer::operatorTable().contains(name))
    fail("a custom operator's name must be DOMAIN.TYPE and not one that is built in, unlike '", name, "'");
  importer::CustomOperator custom;
  if (definition) custom = std::bind_front(recordNode, std::move(definition));
  importer::customOperators().set(name, std::move(custom));
}

Array allReduce(const Array& x, std::string_view reduction) {
  if (!llvm::is_contained({"sum", "mean", "min", "max"}, reduction))
    fail("all_reduce: the reduction is '", reduction, "', but must be sum, mean, min or max");
  // A saved program may run with another number of processes.
  if (reduction == "mean")
    return allReduce(x / allReduce(full({}, 1, isFloat(x.dtype()) ? x.dtype() : DType::f64)));
  if (x.dtype() == DType::boolean || isSmallInteger(x.dtype())) fail("all_reduce does not take ", x.dtype());
  const Array wide = isNarrowFloat(x.dtype()) ? astype(x, DType::f32) : x;
  return astype(collective(reduction, {wide}, x.shape()), x.dtype());
}

Array allGather(const Array& x) {
  Extents shape = x.shape();
  shape.insert(shape.begin(), processCount());
  return collective("gather", {x}, shape);
}

Array broadcast(const Array& x, int64_t root) { return collective("broadcast", {x, root}, x.shape()); }

}  // namespace planish
