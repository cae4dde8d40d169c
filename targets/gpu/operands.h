// How the operands of matrix instructions lie in memory, and the copies that put them so.
//
// Kernels fetch them in chunks of 16 bytes along their last axis. The right side of a contraction is packed,
// so that what any run of columns needs for one step is a single stretch of memory.
#pragma once

#include "ir/graph.h"
#include "targets/gpu/plan.h"

namespace planish::gpu {

// What the matrix units multiply. A split operand is the sum of two tf32 numbers, which keeps float32's
// accuracy.
enum class Arithmetic : uint8_t { f16, bf16, tf32, splitTf32, i8 };

// Of a contraction or an attention. Nothing if it has no use for matrix units.
std::optional<Arithmetic> arithmeticOf(mlir::Operation* hero);

constexpr DType storageOf(Arithmetic arithmetic) {
  return arithmetic == Arithmetic::f16    ? DType::f16
         : arithmetic == Arithmetic::bf16 ? DType::bf16
         : arithmetic == Arithmetic::i8   ? DType::i8
                                          : DType::f32;
}
constexpr int chunkElements(Arithmetic arithmetic) { return kChunkBytes / byteWidth(storageOf(arithmetic)); }

// A contraction advances along K by this many chunks at a time.
inline constexpr int kStepChunks = 8;
inline constexpr int kStepBytes = kStepChunks * kChunkBytes;
// One step of a packed operand is [columns / 8][chunks][8 columns][chunk].
inline constexpr int kPackedColumns = 8;

// Also marks what has one row.
void layOutOperands(ir::Graph& graph, const Hardware& hardware);

// Lets a gather read its table from the packed weights of a product, if those are the same numbers.
void shareTiedWeights(ir::Graph& graph);

// The chunk of `operand` that starts at `at`. It is all zeros, and must not be read, unless `exists`.
struct Chunk {
  Pointer address;
  Val exists;
};
Chunk chunkAt(BlockKernel& kernel, mlir::Value operand, const Coordinates& at, Val isInRange);

}  // namespace planish::gpu
