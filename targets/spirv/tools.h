// What SPIRV-Tools and SPIRV-Cross do with a finished module.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace planish::spirv {

using Words = std::vector<uint32_t>;

// Fails unless the module is valid for Vulkan 1.2, or for OpenCL 2.1.
void validate(const Words& module, bool isForOpenCl);

// One entry point, in the Metal Shading Language.
std::string metalSourceOf(const Words& module, const std::string& symbol);

}  // namespace planish::spirv
