// Reads and writes safetensors files: the length of a JSON header, that header, and the tensors' bytes.
#pragma once

#include "planish/training.h"

namespace planish {

// The tensors are on the host. `path` is replaced only once the new file is whole.
void writeSafetensors(const std::filesystem::path& path, const NamedTensors& tensors);
// The file must hold exactly the tensors of `expected`, by name, type and shape. Returns them in that order.
std::vector<Tensor> readSafetensors(const std::filesystem::path& path, const NamedTensors& expected);

}  // namespace planish
