// Native code for x86-64 and AArch64 processors, and WebAssembly.
#pragma once

#include "targets/common/llvm_backend.h"
#include "targets/common/target.h"
#include "targets/cpu/processor.h"

namespace planish::cpu {

// Whether the kernels become one shared object, or stay an object file each.
enum class Linking : uint8_t { shared, none };

std::unique_ptr<codegen::Target> makeTarget(const Processor& processor, Linking linking = Linking::shared);

codegen::Machine machineOf(const Processor& processor);

}  // namespace planish::cpu
