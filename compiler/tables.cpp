// Answers the runtime's questions about the compiler, from the tables that the compiler itself works by.
#include <llvm/ADT/StringExtras.h>

#include "compiler/onnx/operators.h"
#include "compiler/pipeline.h"
#include "compiler/recording/recording.h"
#include "runtime/collectives.h"
#include "runtime/compiler_tables.h"

namespace planish {
namespace {

// One use of each operation that is in neither the table of elementwise ones nor that of reductions.
const std::map<std::string_view, Array (*)(const Array&)>& otherOperations() {
  using X = const Array&;
  static const std::map<std::string_view, Array (*)(X)> table{
      {"argmax", [](X x) { return argmax(x, -1); }},
      {"argmin", [](X x) { return argmin(x, -1); }},
      {"argsort", [](X x) { return argsort(x); }},
      {"attention", [](X x) { return attention(x, x, x); }},
      {"avg_pool", [](X x) { return avgPool(x, {2}, {}); }},
      {"concatenate", [](X x) { return concatenate({x, x}); }},
      {"conv", [](X x) { return conv(x, x); }},
      {"conv_transpose", [](X x) { return convTranspose(x, x); }},
      {"cumprod", [](X x) { return cumprod(x, -1); }},
      {"cumsum", [](X x) { return cumsum(x, -1); }},
      {"layer_norm", [](X x) { return layerNorm(x); }},
      {"log_softmax", [](X x) { return logSoftmax(x); }},
      {"matmul", [](X x) { return matmul(x, x); }},
      {"max_pool", [](X x) { return maxPool(x, {2}, {}); }},
      {"reshape", [](X x) { return reshape(x, {-1}); }},
      {"rms_norm", [](X x) { return rmsNorm(x); }},
      {"scatter", [](X x) { return scatter(x, {arange(0, 2)}, x); }},
      {"softmax", [](X x) { return softmax(x); }},
      {"sort", [](X x) { return sort(x); }},
      {"take", [](X x) { return take(x, arange(0, 2)); }},
      {"transpose", [](X x) { return transpose(x); }},
      {"where", [](X x) { return where(astype(x, DType::boolean), x, x); }},
  };
  return table;
}

// Whether the builder takes `use` for operands of these ranks, with no type that the device lacks.
bool records(const DeviceInfo& device, DType dtype, const std::vector<size_t>& ranks,
             const std::function<Array(const Arrays&)>& use) try {
  const Shape twos(std::ranges::max(ranks), 2);
  std::vector<JitArgument> examples(ranks.size());
  for (const auto [example, rank] : llvm::zip(examples, ranks))
    example.view = {dtype, std::span(twos).first(rank)};
  const JitBody body{[&](const Arrays& operands) { return JitResults{{use(operands)}}; }};
  const auto recording =
      Recording::Impl::record(body, examples, std::vector<bool>(axisSizesOf(examples).size()));
  return llvm::all_of(recording->dtypes(),
                      [&](DType used) { return llvm::is_contained(device.dtypes, used); });
} catch (const Error&) {
  return false;
}

bool supports(const DeviceInfo& device, std::string_view name, DType dtype) {
  constexpr size_t kRank = 4;
  if (importer::operatorTable().contains(name)) return true;
  if (const auto other = otherOperations().find(name); other != otherOperations().end())
    return records(device, dtype, {kRank}, [&](const Arrays& x) { return other->second(x[0]); });
  if (llvm::is_contained(reductions(), name))
    return records(device, dtype, {kRank}, [&](const Arrays& x) { return reduce(name, x[0]); });
  const int operands = elementwiseOperations()[std::string(name)];
  return operands > 0 && records(device, dtype, std::vector<size_t>(operands, 1),
                                 [&](const Arrays& x) { return elementwise(name, x); });
}

bool supportsEinsum(const DeviceInfo& device, const std::string& equation, DType dtype) {
  std::vector<size_t> ranks;
  for (const llvm::StringRef term : llvm::split(llvm::StringRef(equation).split("->").first, ','))
    ranks.push_back(llvm::count_if(term, llvm::isAlpha) + term.count("..."));
  return !ranks.empty() &&
         records(device, dtype, ranks, [&](const Arrays& x) { return einsum(equation, x); });
}

void describeCompiler(Capabilities& capabilities) {
  try {
    capabilities.mixedPrecision = narrowsPrecision(capabilities.target);
  } catch (const Error&) {
    return;  // There is no target for the device.
  }
  capabilities.jit = capabilities.sparse = capabilities.autodiff = capabilities.batching = true;
  capabilities.distributed = isMpiInstalled();
  capabilities.reductions = reductions();
  std::vector<std::string>& operations = capabilities.operations = reductions();
  for (const auto& [name, operands] : elementwiseOperations()) operations.push_back(name);
  for (const auto& [name, use] : otherOperations()) operations.emplace_back(name);
  llvm::sort(operations);
  for (const auto& [name, row] : importer::operatorTable()) capabilities.onnxOperators.emplace_back(name);
}

std::shared_ptr<const Artifact> compileModel(const std::filesystem::path& model, const DeviceInfo& device) {
  return artifactOf(onnxSource(model), {.targets = {device.target}});
}

constexpr CompilerTables kTables{describeCompiler, supports, supportsEinsum, compileModel};

[[gnu::constructor]] void offerTables() { compilerTables = &kTables; }

}  // namespace
}  // namespace planish
