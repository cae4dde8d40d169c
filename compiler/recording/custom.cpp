// Records calls of host functions, the collective ones too, and of PTX kernels, and hands applications'
// operators to the importer.
#include "planish/custom.h"

#include <llvm/Support/Regex.h>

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

Arrays recordCall(const Recorder& recorder, const std::string& name, const Arrays& inputs,
                  const std::vector<ArrayType>& results, const std::optional<ir::PtxLaunch>& ptx = {}) {
  std::vector<std::pair<DType, ir::Shape>> types;
  types.reserve(results.size());
  for (const ArrayType& result : results) types.emplace_back(result.dtype, recorder(result.shape));
  return recorder.arrays(callHost(recorder.graph(), name, recorder(inputs), types, ptx));
}

// The driver would read as many parameters as the entry declares, whatever it is given.
void requireAddresses(const ir::Graph& graph, const PtxKernel& kernel, size_t count) {
  std::string code;
  for (llvm::StringRef rest = kernel.code; !rest.empty();) {
    const size_t comment = std::min(rest.find("//"), rest.find("/*"));
    code += rest.take_front(comment).str() + " ";
    rest = rest.substr(comment).split(rest.substr(comment).starts_with("//") ? "\n" : "*/").second;
  }
  llvm::SmallVector<llvm::StringRef> matches;
  const llvm::Regex entry("\\.entry[[:space:]]+" + llvm::Regex::escape(kernel.entry) +
                          "[[:space:]]*\\(([^)]*)\\)");
  if (!entry.match(code, &matches)) graph.fail("the PTX has no such entry with parameters");
  llvm::SmallVector<llvm::StringRef> parameters;
  matches[1].trim().split(parameters, ',', -1, /*KeepEmpty=*/false);
  if (parameters.size() != count)
    graph.fail("it has ", parameters.size(), " parameters, but there are ", count, " inputs and results");
  for (const llvm::StringRef parameter : parameters)
    if (!llvm::Regex("\\.[bu]64[^[]*$").match(parameter))
      graph.fail("each parameter must be an address, unlike '", parameter.trim().str(), "'");
}

}  // namespace

Arrays callFunction(const std::string& name, const Arrays& inputs, const std::vector<ArrayType>& results) {
  return recordCall(Recorder::begin("function '" + name + "'"), name, inputs, results);
}

Arrays callPtx(const PtxKernel& kernel, const Arrays& inputs, const std::vector<ArrayType>& results) {
  constexpr int kMostThreads = 1024;
  const Recorder& recorder = Recorder::begin("kernel '" + kernel.entry + "'");
  const ir::Graph& graph = recorder.graph();
  requireAddresses(graph, kernel, inputs.size() + results.size());
  if (results.empty()) graph.fail("it must give at least one array");
  if (kernel.grid.empty() || kernel.grid.size() > 3) graph.fail("its grid must have one to three axes");
  if (kernel.threads < 1 || kernel.threads > kMostThreads || kernel.sharedBytes < 0)
    graph.fail("a block cannot have ", kernel.threads, " threads and ", kernel.sharedBytes, " shared bytes");
  ir::Shape grid = recorder(kernel.grid);
  grid.resize(3, 1);
  return recordCall(recorder, kernel.entry, inputs, results,
                    ir::PtxLaunch{kernel.code, grid, kernel.threads, kernel.sharedBytes});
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
