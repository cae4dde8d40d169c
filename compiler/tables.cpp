// Answers the runtime's questions about the compiler, from the tables that the compiler itself works by.
#include "compiler/onnx/operators.h"
#include "compiler/pipeline.h"
#include "compiler/source.h"
#include "runtime/compiler_tables.h"

namespace planish {
namespace {

void describeCompiler(Capabilities& capabilities) {
  try {
    capabilities.mixedPrecision = narrowsPrecision(capabilities.target);
  } catch (const Error&) {
    return;  // The device is older than any target.
  }
  capabilities.jit = true;
  for (const auto& [name, row] : importer::operatorTable()) capabilities.onnxOperators.emplace_back(name);
}

std::shared_ptr<const Artifact> compileModel(const std::filesystem::path& model, const DeviceInfo& device) {
  return artifactOf(onnxSource(model), {.targets = {device.target}});
}

constexpr CompilerTables kTables{describeCompiler, compileModel};

[[gnu::constructor]] void offerTables() { compilerTables = &kTables; }

}  // namespace
}  // namespace planish
