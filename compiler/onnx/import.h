// Turns an ONNX file into a graph.
#pragma once

#include <filesystem>
#include <map>

#include "ir/graph.h"

namespace planish {

// `shapes` is as in CompileOptions. If the model cannot be imported, the error lists every node at fault.
// The graph's constants keep the model's files mapped.
std::unique_ptr<ir::Graph> importOnnx(const std::filesystem::path& path,
                                      const std::map<std::string, std::vector<int64_t>>& shapes);

}  // namespace planish
