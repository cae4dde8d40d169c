// The public ways to compile: into memory, and into a file.
#include <system_error>

#include "compiler/artifact_writer.h"
#include "compiler/pipeline.h"
#include "compiler/standalone/standalone.h"
#include "planish/planish.h"
#include "runtime/artifact_layout.h"
#include "runtime/executor.h"

namespace planish {
namespace {

void compileInto(const File& file, const std::filesystem::path& model, const CompileOptions& options) {
  ArtifactWriter writer(file);
  compileOnnx(model, options, writer);
}

}  // namespace

Program compile(const std::filesystem::path& model, CompileOptions options, const LoadOptions& loadOptions) {
  if (loadOptions.device) {
    driverFor(*loadOptions.device);  // An absent device fails now, rather than after the work.
    if (options.targets == CompileOptions().targets) options.targets = {describe(*loadOptions.device).target};
  }
  const File file = File::anonymous(model.string());
  compileInto(file, model, options);
  LoadOptions unverified = loadOptions;
  unverified.verifyWeights = false;
  return Program(std::make_shared<Program::Impl>(MappedFile(file), unverified));
}

ArtifactInfo inspectModel(const std::filesystem::path& model, const CompileOptions& options) {
  return signatureOfOnnx(model, options);
}

void compileToFile(const std::filesystem::path& model, const std::filesystem::path& artifact,
                   const CompileOptions& options) {
  if (std::error_code absent; std::filesystem::equivalent(model, artifact, absent))
    fail("cannot write '", artifact.string(), "': it is the model itself");
  refuseToReplaceModel(artifact);
  if (isStandalone(artifact, options)) return compileStandalone(model, artifact, options);
  ReplacementFile replacement(artifact);
  compileInto(replacement.file(), model, options);
  replacement.commit();
}

}  // namespace planish
