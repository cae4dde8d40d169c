// One step of a product of bytes or of bfloat16, in whichever instruction the processor has for it.
#pragma once

#include "targets/cpu/task.h"

namespace planish::cpu {

// Each lane of `sum` gets the products of its own `dot.depth` lanes of the operands.
Val addDot(const DotInstruction& dot, Val sum, Val left, Val right);

// Adds to a row-major tile of sums. `left(row)` has a row's step as one integer in `lane`, and
// `right(vector)` is where the steps of one vector's columns lie.
Vals addDotProducts(Task& task, const DotInstruction& dot, Vals sums, int vectors,
                    const std::function<Val(int)>& left, int lane, const std::function<Pointer(int)>& right);

// Between rows of sums and the blocks that an instruction over two rows keeps, either way.
Vals swapBlocks(const DotInstruction& dot, Vals sums, int vectors);

}  // namespace planish::cpu
