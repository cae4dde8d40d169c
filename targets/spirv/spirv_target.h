// Compiles kernels to SPIR-V for Vulkan, Metal and OpenCL, or to PTX for NVIDIA's OpenCL.
#pragma once

#include <memory>
#include <string>

#include "targets/common/target.h"

namespace planish::spirv {

// For a name that starts with "vulkan", "metal" or "opencl".
std::unique_ptr<codegen::Target> makeTarget(const std::string& name, const CompileOptions& options);

}  // namespace planish::spirv
