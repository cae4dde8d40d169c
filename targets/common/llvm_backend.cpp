#include "targets/common/llvm_backend.h"

#include <llvm-c/Transforms/PassBuilder.h>
#include <llvm/IR/LegacyPassManager.h>
#include <llvm/IR/Module.h>
#include <llvm/MC/TargetRegistry.h>
#include <llvm/Support/TargetSelect.h>
#include <llvm/Target/TargetMachine.h>
#include <mlir/Conversion/ArithToLLVM/ArithToLLVM.h>
#include <mlir/Conversion/ControlFlowToLLVM/ControlFlowToLLVM.h>
#include <mlir/Conversion/LLVMCommon/ConversionTarget.h>
#include <mlir/Conversion/LLVMCommon/TypeConverter.h>
#include <mlir/Conversion/SCFToControlFlow/SCFToControlFlow.h>
#include <mlir/Conversion/VectorToLLVM/ConvertVectorToLLVM.h>
#include <mlir/Dialect/ControlFlow/IR/ControlFlow.h>
#include <mlir/Dialect/SCF/IR/SCF.h>
#include <mlir/Dialect/Vector/IR/VectorOps.h>
#include <mlir/IR/Verifier.h>
#include <mlir/Target/LLVMIR/Dialect/Builtin/BuiltinToLLVMIRTranslation.h>
#include <mlir/Target/LLVMIR/Dialect/LLVMIR/LLVMToLLVMIRTranslation.h>
#include <mlir/Target/LLVMIR/Export.h>

#include <mutex>

#include "planish/error.h"

namespace planish::codegen {
namespace {

// Emitters have already tiled, unrolled and vectorised, so only clean-up and hoisting are left.
constexpr const char* kPipeline =
    "function(lower-expect,early-cse,simplifycfg,instcombine<no-verify-fixpoint>,loop-mssa(loop-rotate,licm),"
    "early-cse<"
    "memssa>,"
    "simplifycfg,adce)";

void registerTargets() {
  static std::once_flag once;
  std::call_once(once, [] {
    LLVMInitializeX86TargetInfo();
    LLVMInitializeX86Target();
    LLVMInitializeX86TargetMC();
    LLVMInitializeX86AsmPrinter();
    LLVMInitializeAArch64TargetInfo();
    LLVMInitializeAArch64Target();
    LLVMInitializeAArch64TargetMC();
    LLVMInitializeAArch64AsmPrinter();
    LLVMInitializeWebAssemblyTargetInfo();
    LLVMInitializeWebAssemblyTarget();
    LLVMInitializeWebAssemblyTargetMC();
    LLVMInitializeWebAssemblyAsmPrinter();
    LLVMInitializeNVPTXTargetInfo();
    LLVMInitializeNVPTXTarget();
    LLVMInitializeNVPTXTargetMC();
    LLVMInitializeNVPTXAsmPrinter();
  });
}

void lowerToLlvmDialect(mlir::ModuleOp module) {
  mlir::MLIRContext* context = module.getContext();
  mlir::LLVMTypeConverter types(context);
  mlir::RewritePatternSet patterns(context);
  mlir::populateSCFToControlFlowConversionPatterns(patterns);
  mlir::cf::populateControlFlowToLLVMConversionPatterns(types, patterns);
  mlir::arith::populateArithToLLVMConversionPatterns(types, patterns);
  mlir::populateVectorToLLVMConversionPatterns(types, patterns);
  mlir::LLVMConversionTarget legal(*context);
  legal.addLegalOp<mlir::ModuleOp>();
  const mlir::ConversionConfig config{.foldingMode = mlir::DialectConversionFoldingMode::Never};
  // For a whole module MLIR would start threads, which stay with a recording and are missing after a fork.
  const auto isValid = [](mlir::Operation& op) { return mlir::succeeded(mlir::verify(&op)); };
  if (!llvm::all_of(*module.getBody(), isValid) ||
      mlir::failed(mlir::applyFullConversion(module, legal, std::move(patterns), config)))
    fail("internal error: a kernel could not be lowered to LLVM");
}

std::unique_ptr<llvm::TargetMachine> makeTargetMachine(const Machine& machine) {
  registerTargets();
  const llvm::Triple triple(machine.triple);
  std::string problem;
  const llvm::Target* target = llvm::TargetRegistry::lookupTarget(triple, problem);
  if (!target) fail("internal error: ", problem);
  // A WebAssembly module has its memory to itself, from address 0.
  const llvm::Reloc::Model relocation = triple.isWasm() ? llvm::Reloc::Static : llvm::Reloc::PIC_;
  return std::unique_ptr<llvm::TargetMachine>(
      target->createTargetMachine(triple, machine.processor, machine.features, {}, relocation));
}

void optimize(llvm::Module& module, llvm::TargetMachine& machine, const char* pipeline) {
  const std::unique_ptr<LLVMOpaquePassBuilderOptions, void (*)(LLVMPassBuilderOptionsRef)> options(
      LLVMCreatePassBuilderOptions(), LLVMDisposePassBuilderOptions);
  // The C interface spares this file the pass builder's headers, which take long to compile.
  llvm::cantFail(llvm::unwrap(LLVMRunPasses(
      llvm::wrap(&module), pipeline, reinterpret_cast<LLVMTargetMachineRef>(&machine), options.get())));
}

}  // namespace

void loadCodegenDialects(mlir::MLIRContext& context) {
  context.loadDialect<mlir::arith::ArithDialect, mlir::cf::ControlFlowDialect, mlir::LLVM::LLVMDialect,
                      mlir::scf::SCFDialect, mlir::vector::VectorDialect>();
  mlir::registerBuiltinDialectTranslation(context);
  mlir::registerLLVMDialectTranslation(context);
}

mlir::LLVM::LLVMFuncOp defineFunction(Code& code, mlir::ModuleOp module, const std::string& name,
                                      llvm::ArrayRef<mlir::Type> parameters,
                                      const std::function<void(const Vals&)>& emitBody) {
  mlir::OpBuilder& builder = code.builder();
  builder.setInsertionPointToEnd(module.getBody());
  const auto type =
      mlir::LLVM::LLVMFunctionType::get(mlir::LLVM::LLVMVoidType::get(module.getContext()), parameters);
  auto function = code.create<mlir::LLVM::LLVMFuncOp>(name, type);
  function.setNoUnwind(true);
  builder.setInsertionPointToEnd(function.addEntryBlock(builder));
  Vals arguments;
  for (mlir::Value argument : function.getArguments()) arguments.emplace_back(code, argument);
  emitBody(arguments);
  code.create<mlir::LLVM::ReturnOp>(mlir::ValueRange());
  return function;
}

std::string compileModule(mlir::ModuleOp module, const Machine& machine, CodeForm form) {
  lowerToLlvmDialect(module);
  llvm::LLVMContext context;
  context.setDiscardValueNames(true);
  const std::unique_ptr<llvm::Module> translated = mlir::translateModuleToLLVMIR(module, context, "planish");
  if (!translated) fail("internal error: a kernel could not be translated to LLVM");
  const std::unique_ptr<llvm::TargetMachine> target = makeTargetMachine(machine);
  translated->setTargetTriple(target->getTargetTriple());
  translated->setDataLayout(target->createDataLayout());
  if (machine.prepare) machine.prepare(*translated);
  optimize(*translated, *target, kPipeline);
  if (machine.wantsScalars) optimize(*translated, *target, "function(scalarizer,early-cse,adce)");
  if (machine.finish) machine.finish(*translated);

  llvm::SmallString<0> bytes;
  llvm::raw_svector_ostream stream(bytes);
  llvm::legacy::PassManager passes;
  target->addPassesToEmitFile(
      passes, stream, nullptr,
      form == CodeForm::object ? llvm::CodeGenFileType::ObjectFile : llvm::CodeGenFileType::AssemblyFile);
  passes.run(*translated);
  return std::string(bytes);
}

}  // namespace planish::codegen
