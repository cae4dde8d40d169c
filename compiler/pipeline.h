// From a graph to an artifact.
#pragma once

#include <filesystem>

#include "compiler/artifact_writer.h"
#include "planish/inspect.h"
#include "planish/options.h"

namespace planish {
namespace codegen {
class Target;
}
namespace ir {
class Graph;
}

void compileOnnx(const std::filesystem::path& model, const CompileOptions& options, ArtifactWriter& writer);

ArtifactInfo signatureOfOnnx(const std::filesystem::path& model, const CompileOptions& options);

// How the pipeline departs from the usual.
struct PipelineMode {
  // If not, no pattern is recognised and each operation is a kernel, which makes a reference for the rest.
  bool fuses = true;
  // If set, it takes the place of the options' targets.
  const codegen::Target* target = nullptr;
  // Starts the kernels' symbols.
  std::string kernelPrefix;
  // If set, is told of each kernel that computes a part of a node, with the label of its step.
  std::function<void(const std::string& node, const std::string& kernel, const std::string& label)>
      noteKernel;
};

// `record` gives the graph, once the targets are known to be valid.
void compileGraph(const std::function<std::unique_ptr<ir::Graph>()>& record, const CompileOptions& options,
                  ArtifactWriter& writer, const PipelineMode& mode = {});

// Whether the target acts on CompileOptions::precision. Fails if there is no such target.
bool narrowsPrecision(const std::string& target);

}  // namespace planish
