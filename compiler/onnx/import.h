// Turns an ONNX file into a graph.
#pragma once

#include <filesystem>
#include <map>

#include "ir/graph.h"
#include "planish/options.h"

namespace planish {

// Makes a model's runs repeatable, and cuts it short to show what lies inside.
struct Probe {
  // Unseeded random operators get seeds from this one on.
  int64_t seed = 0;
  // Keeps only this many nodes. The outputs are then their tensors that later nodes or the caller read.
  std::optional<size_t> nodeCount;

  // ---- Found by the import
  // The main graph's nodes, in the order in which they are counted.
  std::vector<std::string> nodes;
  bool hasUnseededNodes = false;
};

// If the model cannot be imported, the error lists every node at fault.
std::unique_ptr<ir::Graph> importOnnx(const std::filesystem::path& path, const CompileOptions& options,
                                      Probe* probe = nullptr);

// Records the model in a graph that is under way, with these values for its inputs and for any initializers.
std::vector<ir::Value> recordOnnx(ir::Graph& graph, const std::filesystem::path& path,
                                  const std::map<std::string, ir::Value>& given,
                                  const std::vector<std::string>& wanted);

}  // namespace planish
