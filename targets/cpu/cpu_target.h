// Native code for x86-64 processors.
#pragma once

#include "targets/common/target.h"

namespace planish::cpu {

// "cpu" for this machine, or a name such as "cpu:avx2".
std::unique_ptr<codegen::Target> makeTarget(const std::string& name);

}  // namespace planish::cpu
