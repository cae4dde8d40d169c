// A GPU kernel before its code is made: how it is launched, for which sizes, and how to emit its body.
#pragma once

#include "targets/common/elements.h"
#include "targets/common/target.h"
#include "targets/gpu/hardware.h"

namespace planish::gpu {

using codegen::Elements;
using codegen::Fusion;
using codegen::Lanes;
using codegen::Pointer;
using codegen::Val;
using codegen::Vals;
using ir::Coordinates;
using ir::Expr;
using ir::Shape;

// The widest load or store of one thread, which is also what every buffer is aligned to.
inline constexpr int kChunkBytes = 16;
// What schedules assume of a size that is known only at run time.
inline constexpr int64_t kTypicalSize = 128;

// Of pointers, as LLVM numbers them for GPUs.
inline constexpr unsigned kGlobalSpace = 1;
inline constexpr unsigned kSharedSpace = 3;

constexpr int64_t divideUp(int64_t a, int64_t b) { return (a + b - 1) / b; }

// The code of one thread in a one-dimensional grid of one-dimensional blocks.
class BlockKernel : public codegen::Kernel {
 public:
  using Kernel::Kernel;

  // A pointer for each of the fusion's buffers, then the sizes, then the status. A workspace comes just
  // before the result, and a matrix's map last of all.
  std::vector<mlir::Type> parameterTypes();
  void beginWith(Vals parameters);

  // Both are 32 bits wide.
  virtual Val thread() = 0;
  virtual Val block() = 0;
  virtual void barrier() = 0;
  virtual Pointer shared(mlir::Type element, int64_t byteOffset) = 0;
  // The 32-bit `word` of the warp's thread whose number differs from this one's in the bits of `distance`.
  virtual Val exchange(Val word, int distance) = 0;
  // Until this returns, only constants and sizes may be read, and nothing may be written.
  virtual void awaitInputs() = 0;
  // Lets the next kernel start to load its constants even before `awaitInputs` does.
  virtual void letNextStart() {}

  // Of 32-bit integers, in shared or global memory. It gives what was there before.
  Val atomicAdd(const Pointer& place, Val term) { return atomic(mlir::LLVM::AtomicBinOp::add, place, term); }
  void atomicMaximum(const Pointer& place, Val x) { atomic(mlir::LLVM::AtomicBinOp::max, place, x); }
  // Also of 64-bit integers in global memory, which are whole again once the kernel has ended.
  virtual void atomicAccumulate(const Pointer& place, Val term);

  // `(word & mask) ^ bits`, which can be one instruction.
  virtual Val maskAndFlip(Val word, int mask, int bits) { return (word & mask) ^ bits; }

  // Where the hardware has clusters. All threads call these, once each and in this order.
  virtual void announceToCluster() {}
  virtual Pointer sharedOfFirstBlock(mlir::Type element) { return shared(element, 0); }
  virtual void meetCluster() { barrier(); }
  // The address of the map of the plan's matrix.
  Val matrixMap() const { return matrixMap_; }

  bool avoidsBranches() const override { return true; }

  Val index(Val value) { return convertUnsigned(value, indexType()); }
  // An index for `position`, or for the last one of `extent` if it is beyond that.
  Expr bindClamped(Val position, const Expr& extent) {
    return bind(min(index(position), value(extent - 1)), extent);
  }
  Pointer workspace(mlir::Type element) const { return {workspace_, element, kChunkBytes}; }

 private:
  Val atomic(mlir::LLVM::AtomicBinOp operation, const Pointer& place, Val operand);

  Val workspace_;
  Val matrixMap_;
};

// 1 or 0, out of an unsigned sum.
inline Val carryOf(Val a, Val b) { return convertUnsigned(lessUnsigned(a + b, b), a.type()); }

struct Plan {
  std::string description;
  Expr blocks;
  int threads;
  std::function<void(BlockKernel&)> emit;
  int sharedBytes = 0;
  int cluster = 1;
  Residency residency;
  std::optional<codegen::MappedMatrix> matrix;
  int indexBits = 32;
  // 1 at the sizes that it is launched for, else 0.
  Expr applies = 1;
  // Whether the next plan carries on its work, rather than being for other sizes.
  bool isContinued = false;
  Expr workspaceBytes;
};

// Of the workspace, if the fusion's kernels have one.
std::vector<Expr> workspaceBytesOf(const Fusion& fusion, const std::vector<Plan>& plans);

// Plans for the sizes that `work` may take. `planFor` gets each of `samples` in rising order, or `work`
// itself if that is a constant. At run time the plan of the first sample that is not smaller applies, or else
// the last.
std::vector<Plan> planVariants(const Expr& work, std::span<const int64_t> samples,
                               const std::function<Plan(int64_t)>& planFor);

// The candidate whose cost has this rank, or the dearest.
template <class Schedule, class Cost>
Schedule ranked(const std::vector<Schedule>& candidates, int rank, const Cost& cost) {
  std::vector<std::pair<double, size_t>> costs;
  costs.reserve(candidates.size());
  for (const Schedule& candidate : candidates) costs.emplace_back(cost(candidate), costs.size());
  std::ranges::sort(costs);
  return candidates[costs[std::min<size_t>(rank, costs.size() - 1)].second];
}

// Leaves `plans` only the sizes at which 32-bit indices are enough for all of the fusion's launch, and gives
// the last, and those that it continues, a twin for the others.
void coverLargeSizes(const Fusion& fusion, std::vector<Plan>& plans);

// The most elements of `storage`, up to 8, that one access can hold and that divide `extent`.
int lanesDividing(const Expr& extent, DType storage);

// Starts the loads that reading `tensor` at `at` needs, of constants or of the other inputs, so that they are
// under way long before `elements` is asked for the value.
enum class Inputs : uint8_t { constants, others };
void preload(Elements& elements, const Fusion& fusion, mlir::Value tensor, const Coordinates& at,
             Inputs which);

}  // namespace planish::gpu
