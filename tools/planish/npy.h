// NumPy's .npy files. bfloat16 is stored as ml_dtypes stores it, as opaque pairs of bytes.
#pragma once

#include <filesystem>
#include <map>

#include "planish/tensor.h"

namespace planish::tool {

// Takes either byte order and either axis order.
Tensor readNpy(const std::filesystem::path& path);

// Each array of an archive, compressed or not, by name.
std::map<std::string, Tensor> readNpz(const std::filesystem::path& path);

void writeNpy(const std::filesystem::path& path, const Tensor& tensor);

}  // namespace planish::tool
