// The PTX instructions that LLVM does not choose by itself. Addresses in shared memory are 32-bit integers.
#pragma once

#include "targets/gpu/operands.h"

namespace planish::cuda {

using codegen::Code;
using codegen::Pointer;
using codegen::Val;
using codegen::Vals;
using gpu::Arithmetic;

// Writes `text`, with $0, $1, ... for the results and then for the arguments. It stays in order with all
// accesses to memory.
Vals ptx(Code& code, const std::string& text, const Vals& arguments = {},
         llvm::ArrayRef<mlir::Type> results = {});

Val sharedAddress(const Pointer& pointer);
void meetWarp(Code& code);
// Reads a word from one lane, so that ptxas knows that a warp agrees on it.
Val uniform(Val word);
Val inWholeWarp(Val condition);
// For each thread of a group of four warps. More must have been given up by another group.
void setRegisters(Code& code, int count, bool isMore);

// ---- Copies from global to shared memory that go on in the background

void startCopy(Val to, const gpu::Chunk& from);
void awaitCopies(Code& code);
// Puts this thread's accesses to shared memory before the bulk copies and group products that follow a
// barrier.
void fenceBulkCopies(Code& code);
// Numbers a block's threads with the first lane of each warp first, since a warp starts one bulk copy at a
// time.
inline Val spreadOverWarps(Val thread, int threads) {
  return (thread & (gpu::kWarp - 1)) * (threads / gpu::kWarp) + (thread >> 5);
}

// A barrier in shared memory. A phase ends when all have arrived, and all bytes that were announced have too.
class Barrier {
 public:
  explicit Barrier(Val address) : address_(address) {}

  Barrier operator[](Val index) const { return Barrier(address_ + index * 8); }
  // For the threads of the cluster and its copies, once a barrier of the block or cluster has followed.
  void initialize(int arrivals) const;
  void arrive() const;
  void arriveExpecting(Val bytes) const;
  // Arrives when this thread's copies so far are done.
  void arriveAfterCopies() const;
  // These count their bytes at this barrier, or at its twin in the cluster's block `rank`.
  void startBulkCopy(Val to, const Pointer& from, Val bytes) const;
  // Rows and bytes beyond the matrix come as zeros, and count too.
  void startTileCopy(Val to, Val map, Val firstRow, Val firstByte) const;
  void startSending(Val rank, Val to, Val from, int bytes) const;
  // Phases count from 0. Hardware before sm_90 cannot sleep on a barrier.
  void await(Val phase, bool sleeps) const;

 private:
  Val address_;
};

// ---- Tensor cores
//
// A warp holds a 16x8 tile of sums as four floats in each thread: with g = lane / 4 and t = lane % 4, those
// at (g, 2t), (g, 2t + 1), (g + 8, 2t) and (g + 8, 2t + 1). One instruction takes two chunks along K.

// Four matrices of 8 chunks. Each lane gives the address of chunk `lane % 8` of matrix `lane / 8`.
Vals loadMatrices(Val address, bool transposed = false);
// Two floats as one register of half-precision numbers.
Val packPair(Arithmetic arithmetic, Val first, Val second);

// What is left of float32 `bits` once tensor cores have cut them to tf32, ready to be cut likewise.
Val lowPart(Val bits);

// What is left of two floats beyond the `pair` that they were packed as.
Val packRemainders(Arithmetic arithmetic, Val pair, Val first, Val second);

// A warp's part of an operand: four registers on the left, two on the right.
struct Fragment {
  Fragment(Arithmetic arithmetic, std::span<const Val> registers);

  Vals high;
  Vals low;  // what a split operand's `high` leaves over
};
void multiplyAdd(Arithmetic arithmetic, const Fragment& left, const Fragment& right, std::span<Val> sums);

// Four warps start to add the product of one step to `sums`, a row of tiles in each.
// The left side is 64 rows with each chunk at `chunk ^ row % 8`, and the right side is packed.
Vals startGroupProduct(Arithmetic arithmetic, Val left, Val right, const Vals& sums);
// Likewise for split operands, but the product replaces `sums`.
Vals startSplitGroupProduct(std::span<const Fragment> left, Val right, Val lowRight, const Vals& sums);

// Rows of 16-bit numbers, in panels that are one step wide and have each chunk at `chunk ^ row % 8`.
struct SwizzledTile {
  Val firstRow;
  int panelRows;
};
// Starts to replace `sums` with the dot products of 64 rows of `left` and the rows of `right`.
Vals startRowProducts(Arithmetic arithmetic, SwizzledTile left, SwizzledTile right, int depth,
                      const Vals& sums);
// Starts to add the rows, each times its weight. Four registers hold the weights of 16 rows.
Vals startAddingRows(Arithmetic arithmetic, const Vals& weights, SwizzledTile rows, const Vals& sums);

// Until no more than `pending` steps are unfinished.
Vals awaitGroupProducts(const Vals& sums, int pending);

}  // namespace planish::cuda
