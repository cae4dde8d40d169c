// Compiles kernels to PTX for NVIDIA GPUs from sm_80 on.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "targets/common/target.h"

namespace planish::cuda {

// For "cuda", which is this machine's GPU or else sm_80, or for a name such as "cuda:sm_90". The fastest is
// first.
std::vector<std::unique_ptr<codegen::Target>> makeTargets(const std::string& name,
                                                          const CompileOptions& options);

}  // namespace planish::cuda
