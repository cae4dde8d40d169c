// Rewrites what LLVM would turn into calls of the C library on a processor that lacks the instruction, and
// what it would miscompile.
#pragma once

#include "targets/cpu/task.h"

namespace planish::cpu {

void replaceMissingInstructions(Task& task, mlir::Operation* function);

}  // namespace planish::cpu
