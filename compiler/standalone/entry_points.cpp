#include "compiler/standalone/entry_points.h"

#include <llvm/IR/IRBuilder.h>
#include <llvm/IR/Module.h>

#include "runtime/artifact_layout.h"

namespace planish {
namespace {

using format::SizeKind;
using llvm::Value;

class EntryPoints {
 public:
  EntryPoints(const Artifact& artifact, llvm::Module& module)
      : artifact_(artifact),
        program_(artifact.program()),
        executable_(*program_.executables[0]),
        routine_(*executable_.routines[0]),
        module_(module),
        code_(module.getContext()),
        pointer_(code_.getPtrTy()),
        i64_(code_.getInt64Ty()) {}

  void defineSignature(const std::string& name, const std::string& signature) {
    begin(name, 0);
    code_.CreateRet(code_.CreateGlobalString(signature));
  }

  void definePlan(const std::string& name) {
    llvm::Function* function = begin(name, 3);
    bindSizes(function->getArg(0));
    int64_t axis = 0;
    for (const auto& output : program_.outputs)
      for (const uint32_t slot : output->shape)
        code_.CreateStore(slots_[slot], element(i64_, function->getArg(1), axis++));
    code_.CreateStore(workspaceBytes_, function->getArg(2));
    code_.CreateRet(llvm::Constant::getNullValue(pointer_));
  }

  void defineRun(const std::string& name) {
    llvm::Function* function = begin(name, 4);
    size_t mostBuffers = 1;
    for (const auto& step : routine_.steps) mostBuffers = std::max(mostBuffers, step->buffers.size());
    Value* buffers = code_.CreateAlloca(pointer_, code_.getInt32(mostBuffers));
    Value* symbols = code_.CreateAlloca(i64_, code_.getInt32(program_.symbol_count + 1));
    Value* status = code_.CreateAlloca(code_.getInt32Ty());
    bindSizes(function->getArg(0));
    for (uint32_t slot = 0; slot < program_.symbol_count; ++slot)
      code_.CreateStore(slots_[slot], element(i64_, symbols, slot));
    code_.CreateStore(code_.getInt32(0), status);

    Value* workspace = function->getArg(3);
    Value* gap =
        code_.CreateAnd(code_.CreateNeg(code_.CreatePtrToInt(workspace, i64_)), kBufferAlignment - 1);
    Value* arena = code_.CreatePtrAdd(workspace, gap);
    Value* scratch = code_.CreatePtrAdd(arena, slots_[routine_.arena_bytes]);
    std::vector<Value*> arguments;
    for (const format::Argument& argument : program_.blocks[0]->arguments) {
      Value* list = function->getArg(argument.role() == format::Role::Input ? 1 : 2);
      Value* address = code_.CreateLoad(pointer_, element(pointer_, list, argument.index()));
      // An empty tensor may have no address, yet a kernel that clamps a bad index into it reads one element.
      arguments.push_back(code_.CreateSelect(code_.CreateIsNull(address), scratch, address));
    }
    Value* weights = defineWeights();
    for (const auto& step : routine_.steps) {
      for (const auto [position, buffer] : llvm::enumerate(step->buffers)) {
        Value* address =
            buffer.space() == format::Space::Argument ? arguments[buffer.index()]
            : buffer.space() == format::Space::Arena
                ? code_.CreatePtrAdd(arena, slots_[buffer.index()])
                : code_.CreatePtrAdd(weights, code_.getInt64(program_.constants[buffer.index()].offset()));
        code_.CreateStore(address, element(pointer_, buffers, static_cast<int64_t>(position)));
      }
      runTasks(*step, {buffers, symbols, status, scratch});
    }
    Value* fault = code_.CreateLoad(code_.getInt32Ty(), status);
    for (const auto [index, message] : llvm::enumerate(executable_.faults))
      failIf(code_.CreateICmpEQ(fault, code_.getInt32(index + 1)), message);
    code_.CreateRet(llvm::Constant::getNullValue(pointer_));
  }

 private:
  // Its parameters and its result are pointers.
  llvm::Function* begin(const std::string& name, size_t parameters) {
    auto* type = llvm::FunctionType::get(pointer_, std::vector(parameters, pointer_), false);
    auto* function = llvm::Function::Create(type, llvm::Function::ExternalLinkage, name, module_);
    function->setDoesNotThrow();
    code_.SetInsertPoint(llvm::BasicBlock::Create(module_.getContext(), "", function));
    return function;
  }

  llvm::BasicBlock* newBlock() {
    return llvm::BasicBlock::Create(module_.getContext(), "", code_.GetInsertBlock()->getParent());
  }

  Value* element(llvm::Type* type, Value* array, int64_t index) {
    return code_.CreateConstGEP1_64(type, array, index);
  }
  Value* isNegative(Value* x) { return code_.CreateICmpSLT(x, code_.getInt64(0)); }

  void failIf(Value* condition, const std::string& message) {
    llvm::BasicBlock* failing = newBlock();
    llvm::BasicBlock* next = newBlock();
    code_.CreateCondBr(condition, failing, next);
    code_.SetInsertPoint(failing);
    code_.CreateRet(code_.CreateGlobalString(message));
    code_.SetInsertPoint(next);
  }

  Value* defineWeights() {
    const auto bytes = artifact_.weights();
    llvm::Constant* data = llvm::ConstantDataArray::getRaw(
        {reinterpret_cast<const char*>(bytes.data()), bytes.size()}, bytes.size(), code_.getInt8Ty());
    auto* weights = llvm::cast<llvm::GlobalVariable>(module_.getOrInsertGlobal("weights", data->getType()));
    weights->setInitializer(data);
    weights->setConstant(true);
    weights->setLinkage(llvm::GlobalValue::PrivateLinkage);
    weights->setAlignment(llvm::Align(kBufferAlignment));
    return weights;
  }

  // In float64, since WebAssembly would call a library to check a product of integers.
  Value* checked(bool multiplies, Value* a, Value* b) {
    Value* x = code_.CreateSIToFP(a, code_.getDoubleTy());
    Value* y = code_.CreateSIToFP(b, code_.getDoubleTy());
    Value* size = code_.CreateUnaryIntrinsic(llvm::Intrinsic::fabs,
                                             multiplies ? code_.CreateFMul(x, y) : code_.CreateFAdd(x, y));
    overflows_ =
        code_.CreateOr(overflows_, code_.CreateFCmpOGE(size, llvm::ConstantFP::get(x->getType(), 0x1.fp62)));
    return multiplies ? code_.CreateMul(a, b) : code_.CreateAdd(a, b);
  }

  Value* floorDivide(Value* a, Value* b) {
    // Dividing by 0 or by -1 is multiplying by it.
    Value* isSpecial = code_.CreateICmpULE(code_.CreateAdd(b, code_.getInt64(1)), code_.getInt64(1));
    Value* divisor = code_.CreateSelect(isSpecial, code_.getInt64(1), b);
    Value* roundsUp = code_.CreateAnd(code_.CreateIsNotNull(code_.CreateSRem(a, divisor)),
                                      isNegative(code_.CreateXor(a, b)));
    Value* quotient = code_.CreateSub(code_.CreateSDiv(a, divisor), code_.CreateZExt(roundsUp, i64_));
    return code_.CreateSelect(isSpecial, code_.CreateMul(a, b), quotient);
  }

  Value* evaluate(const format::Size& size) {
    if (size.kind() == SizeKind::Constant) return code_.getInt64(size.a());
    Value* a = slots_[size.a()];
    Value* b = slots_[size.b()];
    switch (size.kind()) {
      case SizeKind::Add: return checked(false, a, b);
      case SizeKind::Multiply: return checked(true, a, b);
      case SizeKind::FloorDivide: return floorDivide(a, b);
      case SizeKind::Min: return code_.CreateBinaryIntrinsic(llvm::Intrinsic::smin, a, b);
      default: return code_.CreateBinaryIntrinsic(llvm::Intrinsic::smax, a, b);
    }
  }

  void bindSizes(Value* given) {
    std::vector<std::vector<Value*>> shapes;
    int64_t axes = 0;
    for (const auto& input : program_.inputs)
      for (Value*& size : shapes.emplace_back(input->shape.size()))
        size = code_.CreateLoad(i64_, element(i64_, given, axes++));
    slots_.assign(program_.sizes.size(), code_.getInt64(0));
    for (uint32_t slot = 0; slot < program_.symbol_count; ++slot)
      if (const format::Size& size = program_.sizes[slot]; size.kind() == SizeKind::Symbol)
        slots_[slot] = shapes[size.a()][size.b()];
    overflows_ = code_.getFalse();
    for (const uint32_t slot : program_.blocks[0]->slots) slots_[slot] = evaluate(program_.sizes[slot]);
    // There is room to align it, and for kernels to read past its end.
    workspaceBytes_ =
        checked(false, checked(false, slots_[routine_.arena_bytes], slots_[routine_.scratch_bytes]),
                code_.getInt64(kBufferAlignment + 2 * Pages::kSlack));

    for (const auto [spec, input, shape] : llvm::zip(artifact_.inputs(), program_.inputs, shapes))
      for (const auto [axis, slot, size] : llvm::enumerate(input->shape, shape))
        failIf(code_.CreateOr(isNegative(size), code_.CreateICmpNE(size, slots_[slot])),
               toText("input '", spec.name, "' has a wrong size along axis ", axis, ": expected ",
                      spec.typeText()));
    failIf(overflows_, "the inputs are too large, so that a size overflows");
    // A message ends with the sizes, which there is no memory to format.
    for (const auto& check : program_.blocks[0]->checks)
      failIf(code_.CreateIsNotNull(slots_[check->violation]),
             check->message.substr(0, check->message.rfind(": {}")));
    for (const auto& output : program_.outputs)
      for (const uint32_t slot : output->shape)
        failIf(isNegative(slots_[slot]), toText("the inputs are too small for output '", output->name, "'"));
  }

  void runTasks(const format::StepT& step, std::vector<Value*> arguments) {
    llvm::BasicBlock* before = code_.GetInsertBlock();
    llvm::BasicBlock* test = newBlock();
    llvm::BasicBlock* body = newBlock();
    llvm::BasicBlock* after = newBlock();
    code_.CreateBr(test);
    code_.SetInsertPoint(test);
    llvm::PHINode* task = code_.CreatePHI(i64_, 2);
    code_.CreateCondBr(code_.CreateICmpSLT(task, slots_[step.grid[0]]), body, after);
    code_.SetInsertPoint(body);
    arguments.push_back(task);
    code_.CreateCall(module_.getOrInsertFunction(executable_.kernels[step.kernel]->symbol, code_.getVoidTy(),
                                                 pointer_, pointer_, pointer_, pointer_, i64_),
                     arguments);
    task->addIncoming(code_.getInt64(0), before);
    task->addIncoming(code_.CreateAdd(task, code_.getInt64(1)), body);
    code_.CreateBr(test);
    code_.SetInsertPoint(after);
  }

  const Artifact& artifact_;
  const format::ProgramT& program_;
  const format::ExecutableT& executable_;
  const format::RoutineT& routine_;
  llvm::Module& module_;
  llvm::IRBuilder<> code_;
  llvm::Type* pointer_;
  llvm::Type* i64_;
  // Of the function that is being defined.
  std::vector<Value*> slots_;
  Value* overflows_ = nullptr;
  Value* workspaceBytes_ = nullptr;
};

}  // namespace

std::string compileEntryPoints(const Artifact& artifact, const std::string& name,
                               const std::string& signature, codegen::Machine machine) {
  // Data and calls are easier to say in LLVM's own IR, so MLIR supplies only an empty module.
  machine.prepare = [&](llvm::Module& module) {
    EntryPoints entryPoints(artifact, module);
    entryPoints.defineSignature(name + "_signature", signature);
    entryPoints.definePlan(name + "_plan");
    entryPoints.defineRun(name + "_run");
  };
  mlir::MLIRContext context(mlir::MLIRContext::Threading::DISABLED);
  codegen::loadCodegenDialects(context);
  const mlir::OwningOpRef<mlir::ModuleOp> empty = mlir::ModuleOp::create(mlir::UnknownLoc::get(&context));
  return compileModule(*empty, machine, codegen::CodeForm::object);
}

}  // namespace planish
