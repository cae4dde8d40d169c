#include "targets/cuda/ptx_kernel.h"

#include <llvm/IR/InstIterator.h>
#include <llvm/IR/Instructions.h>

#include "targets/cuda/instructions.h"

namespace planish::cuda {
namespace {

namespace LLVM = mlir::LLVM;

constexpr const char* kSharedSymbol = "shared";
// Swizzled tiles repeat with this period.
constexpr int kSharedAlignment = 1024;

}  // namespace

Val PtxKernel::thread() { return call("llvm.nvvm.read.ptx.sreg.tid.x", integerType(32), {}); }

Val PtxKernel::block() { return call("llvm.nvvm.read.ptx.sreg.ctaid.x", integerType(32), {}); }

void PtxKernel::barrier() { ptx(*this, "bar.sync 0;"); }

Pointer PtxKernel::shared(mlir::Type element, int64_t byteOffset) {
  const Pointer start(make<LLVM::AddressOfOp>(pointerType(gpu::kSharedSpace), kSharedSymbol), element,
                      kSharedAlignment);
  return start + byteOffset / start.elementBytes();
}

Val PtxKernel::exchange(Val word, int distance) {
  return ptx(*this, "shfl.sync.bfly.b32 $0, $1, " + std::to_string(distance) + ", 31, -1;", {word},
             {word.type()})[0];
}

void PtxKernel::awaitInputs() {
  // The next kernel may start once the one before this has left the GPU.
  if (launchesEarly_) ptx(*this, "griddepcontrol.wait; griddepcontrol.launch_dependents;");
}

Val PtxKernel::exp2NonPositive(Val x) {
  for (int lane = 0; lane < x.lanes(); ++lane)
    x = x.with(lane, assembly("ex2.approx.ftz.f32 $0, $1;", "=f,f", {f32Type()}, {x[lane]}, false)[0]);
  return x;
}

Val PtxKernel::roundToBf16(Val x) {
  return bitcast(convert(x, builder().getBF16Type()), storageType(DType::bf16));
}

mlir::OwningOpRef<mlir::ModuleOp> makePtxModule(mlir::MLIRContext* context, int sharedBytes) {
  Code code(context);
  mlir::OwningOpRef<mlir::ModuleOp> module = mlir::ModuleOp::create(code.location());
  code.builder().setInsertionPointToEnd(module->getBody());
  code.create<LLVM::GlobalOp>(LLVM::LLVMArrayType::get(code.integerType(8), sharedBytes), false,
                              sharedBytes == 0 ? LLVM::Linkage::External : LLVM::Linkage::Internal,
                              kSharedSymbol, mlir::Attribute(), kSharedAlignment, gpu::kSharedSpace);
  return module;
}

void markAsPtxKernel(llvm::Function& function) {
  function.setCallingConv(llvm::CallingConv::PTX_Kernel);
  function.setConvergent();
  for (llvm::Instruction& instruction : llvm::instructions(function)) {
    // ptxas would move such loads down past the waits that they are meant to overlap.
    instruction.setMetadata(llvm::LLVMContext::MD_invariant_load, nullptr);
    if (auto* call = llvm::dyn_cast<llvm::CallInst>(&instruction); call && call->isInlineAsm())
      call->setConvergent();
  }
}

}  // namespace planish::cuda
