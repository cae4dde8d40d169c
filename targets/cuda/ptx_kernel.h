// A block's code for LLVM's PTX back end.
#pragma once

#include "targets/gpu/plan.h"

namespace llvm {
class Function;
class Module;
}  // namespace llvm

namespace planish::cuda {

using codegen::Pointer;
using codegen::Val;

class PtxKernel final : public gpu::BlockKernel {
 public:
  PtxKernel(const gpu::Fusion& fusion, int indexBits, bool launchesEarly)
      : BlockKernel(fusion, indexBits), launchesEarly_(launchesEarly) {}

  // Where it shares a launch, its blocks are numbered from this one.
  void setFirstBlock(Val first) { firstBlock_ = first; }

  Val thread() override;
  Val block() override;
  void barrier() override;
  Pointer shared(mlir::Type element, int64_t byteOffset) override;
  Val exchange(Val word, int distance) override;
  void awaitInputs() override;
  void letNextStart() override;
  void atomicAccumulate(const Pointer& place, Val term) override { atomicAdd(place, term); }
  Val maskAndFlip(Val word, int mask, int bits) override;
  void announceToCluster() override;
  Pointer sharedOfFirstBlock(mlir::Type element) override;
  void meetCluster() override;
  Val exp2NonPositive(Val x) override;
  Val moderateQuotient(Val a, Val b) override;
  Val roundToBf16(Val x) override;

 private:
  bool launchesEarly_;
  Val firstBlock_;
};

// Its kernels have this much shared memory, or by default what each launch gives them.
mlir::OwningOpRef<mlir::ModuleOp> makePtxModule(mlir::MLIRContext* context, int sharedBytes = 0);

void markAsPtxKernel(llvm::Function& function);

// A quotient by a constant may end in `mul.hi`. ptxas 13 joins that with a 64-bit subtraction, and then loses
// the carry if the other number's low word is 0. This puts a minimum between the two that changes no value.
void keepQuotientsApart(llvm::Module& module);

}  // namespace planish::cuda
