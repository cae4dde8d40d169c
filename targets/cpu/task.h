// The body of a CPU kernel, which runs one task, and the loops that all emitters share.
#pragma once

#include "planish/error.h"
#include "targets/common/elements.h"
#include "targets/cpu/processor.h"

namespace planish::cpu {

using codegen::Elements;
using codegen::Lanes;
using codegen::Pointer;
using codegen::Val;
using codegen::Vals;
using ir::Coordinates;
using ir::Expr;
using ir::Shape;

inline constexpr int64_t kCacheLineBytes = 64;

// That many interleaved chains keep the vector units busy, and still fit in 16 registers.
inline constexpr int kChains = 4;

enum class Unrolling : uint8_t { never, ifFew, interleaved };

class Task : public codegen::Kernel {
 public:
  Task(codegen::Fusion fusion, const Processor& processor) : Kernel(fusion, 64), processor_(processor) {}
  // Takes the parameters of a CpuKernel.
  void begin(const Vals& parameters);

  const Processor& processor() const { return processor_; }
  // Makes the kernel one task for each position in `grid`, and returns this task's.
  Coordinates split(const Shape& grid);
  const Expr& taskCount() const { return taskCount_; }
  Pointer allocate(mlir::Type element, const Expr& count);
  const Expr& scratchBytes() const { return scratchBytes_; }

  // An index with the value of `e`, which lies in [0, extent). Expressions made of it stay small.
  Expr let(const Expr& e, const Expr& extent);
  // A position past the end repeats the last.
  Expr clamped(const Expr& position, const Expr& extent);
  Coordinates unravel(Expr position, const Shape& shape);
  // Splits the positions of `shape` into tasks of at most `most`, and visits this task's in order.
  void forEachOfShare(const Shape& shape, const Expr& most,
                      const std::function<void(const Coordinates&)>& body);

  // Lanes of which only the first `active` are on, unless that is provably all.
  Lanes firstLanes(int count, const Expr& active);
  // Covers [0, extent) with vectors, of which only the last has a mask. `at` depends on the lanes' index.
  using VectorBody = std::function<Vals(const Expr& at, const Lanes&, const Vals& carried)>;
  Vals foldVectors(const Expr& extent, int lanes, const Vals& initial, const VectorBody& body,
                   Unrolling unrolling = Unrolling::ifFew);
  void forEachVector(const Expr& extent, int lanes,
                     const std::function<void(const Expr& at, const Lanes&)>& body,
                     Unrolling unrolling = Unrolling::ifFew);

  // Whether the fusion has an elementary function. Its polynomial is so long a chain of dependent operations
  // that a processor cannot look far enough ahead to overlap one vector's with the next's.
  bool hasLongChains() const;
  Unrolling unrollingOfFusion() const { return hasLongChains() ? Unrolling::interleaved : Unrolling::ifFew; }
  // Lets the independent chains that `body` emits take turns. None may read what another stores.
  void interleave(const std::function<void()>& body);

  Pointer asBytes(const Pointer& address) { return {address.address(), integerType(8)}; }
  // The same address, which LLVM will not compute again inside a later loop.
  Pointer pinned(const Pointer& address);
  // On x86, the same vector, which LLVM computes before any that is settled later.
  Val settled(Val x) { return assembly("", "=v,0", x.type(), {x})[0]; }
  // The address need not be valid.
  void prefetch(const Pointer& address, unsigned cacheLevel = 2);

  // Rounded once or twice, whichever is faster.
  Val multiplyAdd(Val a, Val b, Val c) const {
    return processor_.missing.multiplyAdd ? a * b + c : fma(a, b, c);
  }
  // Adds the products of scalars `left(row)` and vectors `right(column)` to a row-major tile of sums.
  Vals addOuterProduct(Vals sums, int columns, const std::function<Val(int)>& left,
                       const std::function<Val(int)>& right) const;

  Val roundToBf16(Val x) override;
  Val permute(const std::function<Val()>& table, Val codes) override;

 private:
  void keepAbreast(llvm::ArrayRef<mlir::Operation*> level);

  const Processor& processor_;
  Val task_;
  Pointer scratch_;
  Expr taskCount_;
  Expr scratchBytes_;
};

// Each emitter fills a task's body, and returns a description of its schedule.
// A scatter's source is copied by `emitMap`, and then updated by `emitLines`.
std::string emitMap(Task& task);
std::string emitLines(Task& task);
std::string emitReduction(Task& task);
std::string emitContraction(Task& task);
std::string emitAttention(Task& task);

}  // namespace planish::cpu
