// Takes kernel functions from MLIR through LLVM to machine code or assembly.
#pragma once

#include <mlir/Dialect/LLVMIR/LLVMDialect.h>
#include <mlir/IR/BuiltinOps.h>

#include <functional>
#include <string>

#include "targets/common/code.h"

namespace llvm {
class Module;
}

namespace planish::codegen {

// Call before any thread emits code in this context.
void loadCodegenDialects(mlir::MLIRContext& context);

// Adds a function with no result to `module`, has `emitBody` fill it from its arguments, and returns it.
mlir::LLVM::LLVMFuncOp defineFunction(Code& code, mlir::ModuleOp module, const std::string& name,
                                      llvm::ArrayRef<mlir::Type> parameters,
                                      const std::function<void(const Vals&)>& emitBody);

struct Machine {
  std::string triple;
  std::string processor;
  std::string features;  // "+avx2,+fma"
  // Sets what only LLVM's own IR can say, before it is optimised.
  std::function<void(llvm::Module&)> prepare;
  // Leaves vectors only in loads and stores. ptxas 13.0 miscompiles sums of packed 16-bit integers.
  bool wantsScalars = false;
  // Changes what must not be optimised again.
  std::function<void(llvm::Module&)> finish;
};

enum class CodeForm : uint8_t { object, assembly };

// Lowers `module` in place. It may be called again for the other form.
std::string compileModule(mlir::ModuleOp module, const Machine& machine, CodeForm form);

}  // namespace planish::codegen
