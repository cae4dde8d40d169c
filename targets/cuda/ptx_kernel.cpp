#include "targets/cuda/ptx_kernel.h"

#include <llvm/IR/IRBuilder.h>
#include <llvm/IR/InlineAsm.h>
#include <llvm/IR/InstIterator.h>
#include <llvm/IR/Instructions.h>
#include <llvm/IR/Module.h>
#include <llvm/IR/PatternMatch.h>

#include "targets/cuda/instructions.h"

namespace planish::cuda {
namespace {

namespace LLVM = mlir::LLVM;

constexpr const char* kSharedSymbol = "shared";
// Swizzled tiles repeat with this period.
constexpr int kSharedAlignment = 1024;

}  // namespace

Val PtxKernel::thread() { return call("llvm.nvvm.read.ptx.sreg.tid.x", integerType(32), {}); }

Val PtxKernel::block() {
  const Val number = call("llvm.nvvm.read.ptx.sreg.ctaid.x", integerType(32), {});
  return firstBlock_ ? number - firstBlock_ : number;
}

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

void PtxKernel::letNextStart() {
  if (launchesEarly_) ptx(*this, "griddepcontrol.launch_dependents;");
}

Val PtxKernel::maskAndFlip(Val word, int mask, int bits) {
  const std::string text = toText("lop3.b32 $0, $1, ", mask, ", ", bits, ", 0x6A;");
  for (int lane = 0; lane < word.lanes(); ++lane)
    word = word.with(lane, assembly(text, "=r,r", {word.elementType()}, {word[lane]}, false)[0]);
  return word;
}

void PtxKernel::announceToCluster() { ptx(*this, "barrier.cluster.arrive.relaxed.aligned;"); }

Pointer PtxKernel::sharedOfFirstBlock(mlir::Type element) {
  // Its memory exists only once it has started.
  const Val address = ptx(
      *this, "barrier.cluster.wait.aligned; cvt.u64.u32 $0, $1; cvta.shared.u64 $0, $0; mapa.u64 $0, $0, 0;",
      {sharedAddress(shared(element, 0))}, {pointerType()})[0];
  return {address, element, kSharedAlignment};
}

void PtxKernel::meetCluster() { ptx(*this, "barrier.cluster.arrive.aligned; barrier.cluster.wait.aligned;"); }

Val PtxKernel::exp2NonPositive(Val x) {
  for (int lane = 0; lane < x.lanes(); ++lane)
    x = x.with(lane, assembly("ex2.approx.ftz.f32 $0, $1;", "=f,f", {f32Type()}, {x[lane]}, false)[0]);
  return x;
}

// A whole division branches for each lane, to deal with extreme divisors.
Val PtxKernel::moderateQuotient(Val a, Val b) {
  if (!b.elementType().isF32()) return a / b;
  Val reciprocal = b;
  for (int lane = 0; lane < b.lanes(); ++lane)
    reciprocal = reciprocal.with(
        lane, assembly("rcp.approx.ftz.f32 $0, $1;", "=f,f", {f32Type()}, {b[lane]}, false)[0]);
  const Val rough = a * reciprocal;
  return fma(fma(-rough, b, a), reciprocal, rough);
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

void keepQuotientsApart(llvm::Module& module) {
  namespace match = llvm::PatternMatch;
  for (llvm::Function& function : module) {
    for (llvm::Instruction& widening : llvm::instructions(function)) {
      const auto quotient = match::m_UDiv(match::m_Value(), match::m_Constant());
      if (!match::match(&widening, match::m_ZExt(quotient)) ||
          !widening.getOperand(0)->getType()->isIntegerTy(32) ||
          llvm::none_of(widening.users(), llvm::IsaPred<llvm::BinaryOperator>))
        continue;
      llvm::IRBuilder<> builder(&widening);
      auto* type = llvm::FunctionType::get(builder.getInt32Ty(), {builder.getInt32Ty()}, false);
      widening.setOperand(
          0, builder.CreateCall(llvm::InlineAsm::get(type, "min.u32 $0, $1, 0x7FFFFFFF;", "=r,r", false),
                                {widening.getOperand(0)}));
    }
  }
}

}  // namespace planish::cuda
