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
struct Block;
}  // namespace ir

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
  // If set, gives codegen::Fusion::scheduleRank for the kernels whose symbols start with this name.
  std::function<int(const std::string& kernel)> scheduleRank;
};

// A graph's signature, and its operations.
struct SplitGraph {
  SplitGraph(std::unique_ptr<ir::Graph> graph);  // NOLINT(*-explicit-*): most callers have just imported one
  SplitGraph(std::unique_ptr<ir::Graph> signature, std::vector<ir::Block> blocks);

  std::unique_ptr<ir::Graph> whole;
  std::vector<ir::Block> blocks;
};

// `record` gives the graph, once the targets are known to be valid.
void compileGraph(const std::function<SplitGraph()>& record, const CompileOptions& options,
                  ArtifactWriter& writer, const PipelineMode& mode = {});

// Whether the target acts on CompileOptions::precision. Fails if there is no such target.
bool narrowsPrecision(const std::string& target);

}  // namespace planish
