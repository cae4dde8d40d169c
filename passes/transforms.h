// Transformations that follow a tape and record more operations: gradients and batches.
#pragma once

#include "ir/tape.h"

namespace planish::passes {

// The gradients by `sources`, markers from before the tape, of the sum of `results` times `weights`.
ir::Values pullBack(const ir::Tape& tape, const ir::Values& sources, const ir::Values& results,
                    const ir::Values& weights);

// The gradient by one float operand of a primitive, given that by its result. Null stands for zeros.
ir::Value gradientBy(mlir::OpOperand& operand, ir::Value gradient);

// Stands for one item of `batch`, along its first axis, while a function of items is recorded.
ir::Value itemOf(ir::Value batch);
bool isItem(mlir::Operation* op);
// Records the tape again for all items at once, and returns `results` with a first axis for them.
ir::Values applyToBatch(const ir::Tape& tape, const ir::Values& items, const ir::Values& batches,
                        const ir::Values& results);

}  // namespace planish::passes
