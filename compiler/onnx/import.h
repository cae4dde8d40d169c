// Turns an ONNX file into a graph.
#pragma once

#include <filesystem>
#include <map>

#include "ir/graph.h"
#include "planish/options.h"

namespace planish {

// If the model cannot be imported, the error lists every node at fault.
std::unique_ptr<ir::Graph> importOnnx(const std::filesystem::path& path, const CompileOptions& options);

}  // namespace planish
