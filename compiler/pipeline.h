// From a graph to an artifact.
#pragma once

#include <filesystem>

#include "compiler/artifact_writer.h"
#include "planish/inspect.h"
#include "planish/options.h"

namespace planish {

void compileOnnx(const std::filesystem::path& model, const CompileOptions& options, ArtifactWriter& writer);

ArtifactInfo signatureOfOnnx(const std::filesystem::path& model, const CompileOptions& options);

}  // namespace planish
