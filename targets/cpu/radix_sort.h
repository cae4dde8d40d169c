// Sorts a line byte by byte, which beats a heap where much of a long line is wanted.
#pragma once

#include "targets/cpu/task.h"

namespace planish::cpu {

// `otherwise` sorts the line at the other sizes.
void emitRadixSort(Task& task, ir::SortOp sort, const Coordinates& line,
                   const std::function<void()>& otherwise);

}  // namespace planish::cpu
