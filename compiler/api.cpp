// The public ways to compile: into memory, and into a file.
#include <system_error>

#include "compiler/pipeline.h"
#include "compiler/source.h"
#include "planish/planish.h"

namespace planish {

Program compile(const std::filesystem::path& model, CompileOptions options, const LoadOptions& loadOptions) {
  return compileAndLoad(onnxSource(model), std::move(options), loadOptions);
}

ArtifactInfo inspectModel(const std::filesystem::path& model, const CompileOptions& options) {
  return signatureOfOnnx(model, options);
}

void compileToFile(const std::filesystem::path& model, const std::filesystem::path& artifact,
                   const CompileOptions& options) {
  if (std::error_code absent; std::filesystem::equivalent(model, artifact, absent))
    fail("cannot write '", artifact.string(), "': it is the model itself");
  compileToFile(onnxSource(model), artifact, options);
}

}  // namespace planish
