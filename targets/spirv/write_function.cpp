// Values, control flow and calls.
#include "planish/error.h"
#include "targets/spirv/calls.h"
#include "targets/spirv/function_writer.h"

namespace planish::spirv {
namespace {

namespace LLVM = mlir::LLVM;
namespace scf = mlir::scf;

size_t laneCount(mlir::Value value) {
  const auto vector = mlir::dyn_cast<mlir::VectorType>(value.getType());
  return vector ? vector.getNumElements() : 1;
}

uint64_t bitsIn(mlir::Attribute number) {
  if (const auto real = mlir::dyn_cast<mlir::FloatAttr>(number))
    return real.getValue().bitcastToAPInt().getZExtValue();
  return mlir::cast<mlir::IntegerAttr>(number).getValue().getZExtValue();
}

}  // namespace

void FunctionWriter::writeKernel(LLVM::LLVMFuncOp function, int threads) {
  word_ = mlir::IntegerType::get(function.getContext(), 32);
  // Before SPIR-V 1.4 an entry point lists only its inputs.
  if (shared_.variable != 0 && !module_.profile().isOpenCl()) variables_.insert(shared_.variable);
  const Id id = begin(function);
  writeBlock(function.getBody().front());
  statement(Op::OpReturn, {});
  statement(Op::OpFunctionEnd, {});
  module_.addKernel(function.getName().str(), id, threads, variables_, code_);
}

Id FunctionWriter::emit(Op op, Id type, const Operands& operands) {
  const Id id = module_.newId();
  Operands all{type, id};
  llvm::append_range(all, operands);
  statement(op, all);
  // Vulkan would otherwise reorder the sums that our elementary functions rely on.
  const bool rounds =
      op == Op::OpFAdd || op == Op::OpFSub || op == Op::OpFMul || op == Op::OpFDiv || op == Op::OpFConvert;
  if (rounds && !module_.profile().isOpenCl()) module_.decorate({id, spv::Decoration::NoContraction});
  return id;
}

Id FunctionWriter::compute(Op op, Id type, const Operands& operands) {
  Operands key{op, type};
  llvm::append_range(key, operands);
  for (const auto& scope : known_)
    if (const auto found = scope.find(key); found != scope.end()) return found->second;
  return known_.back()[key] = emit(op, type, operands);
}

Ids FunctionWriter::lanesOf(mlir::Value value) {
  Ids& lanes = values_[value];
  if (!lanes.empty()) return lanes;
  // Constants are made only if they are used, since their types may be ones that the device lacks.
  const mlir::Type type = value.getType();
  auto constant = value.getDefiningOp<mlir::arith::ConstantOp>();
  if (!constant) {
    assert(value.getDefiningOp<LLVM::ZeroOp>());
    if (const auto matrix = mlir::dyn_cast<LLVM::LLVMTargetExtType>(type))
      lanes = {module_.declare(Op::OpConstantComposite, {module_.constant(matrix.getTypeParams()[0], 0)},
                               module_.typeOf(type))};
    else
      lanes.assign(laneCount(value), module_.constant(type, 0));
  } else if (const auto dense = mlir::dyn_cast<mlir::DenseElementsAttr>(constant.getValue())) {
    for (const mlir::Attribute number : dense.getValues<mlir::Attribute>())
      lanes.push_back(module_.constant(type, bitsIn(number)));
  } else {
    lanes = {module_.constant(type, bitsIn(constant.getValue()))};
  }
  return lanes;
}

Ids FunctionWriter::flatten(mlir::ValueRange values) {
  Ids lanes;
  for (const mlir::Value value : values) llvm::append_range(lanes, lanesOf(value));
  return lanes;
}

Ids FunctionWriter::laneTypes(mlir::ValueRange values) {
  Ids types;
  for (const mlir::Value value : values)
    types.insert(types.end(), laneCount(value), module_.typeOf(value.getType()));
  return types;
}

void FunctionWriter::define(mlir::ValueRange values, llvm::ArrayRef<Id> lanes) {
  for (const mlir::Value value : values) {
    values_[value] = lanes.take_front(laneCount(value));
    lanes = lanes.drop_front(laneCount(value));
  }
}

Id FunctionWriter::begin(LLVM::LLVMFuncOp function) {
  const bool isOpenCl = module_.profile().isOpenCl();
  const Ids types = laneTypes(function.getArguments());
  const Id nothing = module_.declare(Op::OpTypeVoid, {});
  const Id pointer =
      isOpenCl ? module_.pointerType(spv::StorageClass::CrossWorkgroup, module_.integerType(32)) : 0;
  Operands signature(isOpenCl ? types.size() + 1 : 1, pointer);
  signature[0] = nothing;
  const Id id = emit(Op::OpFunction, nothing,
                     {spv::FunctionControlMask::MaskNone, module_.declare(Op::OpTypeFunction, signature)});
  Ids parameters;
  while (parameters.size() + 1 < signature.size())
    parameters.push_back(emit(Op::OpFunctionParameter, pointer, {}));
  startBlock(module_.newId());
  if (isOpenCl) {
    for (Id& parameter : parameters) parameter = emit(Op::OpConvertPtrToU, types[0], {parameter});
  } else {
    constexpr auto kStorage = spv::StorageClass::PushConstant;
    std::vector<std::pair<Id, int>> members;
    for (const Id type : types) members.emplace_back(type, 8 * members.size());
    const Id constants = module_.variable(kStorage, module_.block(members));
    variables_.insert(constants);
    for (const auto [number, type] : llvm::enumerate(types))
      parameters.push_back(
          emit(Op::OpLoad, type,
               {emit(Op::OpAccessChain, module_.pointerType(kStorage, type), {constants, u32(number)})}));
  }
  define(function.getArguments(), parameters);
  return id;
}

void FunctionWriter::startBlock(Id label) {
  statement(Op::OpLabel, {label});
  label_ = label;
}

Ids FunctionWriter::writeBlock(mlir::Block& block) {
  for (mlir::Operation& op : block.without_terminator()) write(op);
  return flatten(block.getTerminator()->getOperands());
}

void FunctionWriter::write(mlir::Operation& op) {
  if (mlir::isa<mlir::arith::ConstantOp, LLVM::ZeroOp>(op)) return;
  if (auto call = mlir::dyn_cast<LLVM::CallIntrinsicOp>(op)) return writeCall(call);
  if (auto counted = mlir::dyn_cast<scf::ForOp>(op)) return writeFor(counted);
  if (auto open = mlir::dyn_cast<scf::WhileOp>(op)) return writeWhile(open);
  std::optional<Ids> lanes;
  if (auto choice = mlir::dyn_cast<scf::IfOp>(op))
    lanes = branch(
        idOf(choice.getCondition()), laneTypes(op.getResults()),
        [&] { return writeBlock(*choice.thenBlock()); }, [&] { return writeBlock(*choice.elseBlock()); });
  if (!lanes) lanes = arithmetic(op);
  if (!lanes) lanes = rearrangement(op);
  if (!lanes) lanes = access(op);
  if (!lanes) fail("internal error: ", op.getName().getStringRef().str(), " has no form in SPIR-V");
  define(op.getResults(), *lanes);
}

Id FunctionWriter::readBuiltIn(spv::BuiltIn which, int lanes) {
  const int bits = module_.profile().isOpenCl() ? 64 : 32;
  const Id number = module_.integerType(bits);
  const Id type = module_.vectorType(number, lanes);
  const Id variable = module_.builtIn(which, type);
  variables_.insert(variable);
  const Id all = compute(Op::OpLoad, type, {variable});
  return resize(lanes == 1 ? all : compute(Op::OpCompositeExtract, number, {all, 0}), bits, 32, false);
}

void FunctionWriter::writeCall(LLVM::CallIntrinsicOp call) {
  const llvm::StringRef name = call.getIntrin();
  if (name == calls::kBarrier) return barrier();
  if (name == calls::kLoadMatrix || name == calls::kStoreMatrix) return accessMatrix(call);
  const mlir::Value result = call->getResult(0);
  const Ids arguments = flatten(call.getArgs());
  if (name == calls::kThread) return define(result, readBuiltIn(spv::BuiltIn::LocalInvocationId, 3));
  if (name == calls::kBlock) return define(result, readBuiltIn(spv::BuiltIn::WorkgroupId, 3));
  if (name == calls::kShared) return define(result, u32(0));
  if (name == calls::kLane) return define(result, readBuiltIn(spv::BuiltIn::SubgroupLocalInvocationId, 1));
  if (name == calls::kSubgroup) {
    module_.enable(spv::Capability::GroupNonUniform);
    return define(result, readBuiltIn(spv::BuiltIn::SubgroupId, 1));
  }
  const Id type = module_.typeOf(result.getType());
  if (name == calls::kShuffle) {
    module_.enable(spv::Capability::GroupNonUniformShuffle);
    return define(result, emit(Op::OpGroupNonUniformShuffleXor, type,
                               {u32(spv::Scope::Subgroup), arguments[0], arguments[1]}));
  }
  if (name == calls::kMultiplyMatrices)
    return define(result, emit(khr::kMatrixMultiplyAdd, type, {arguments.begin(), arguments.end()}));
  define(result, mathematics(*call, name));
}

Ids FunctionWriter::branch(Id condition, const Ids& types, const std::function<Ids()>& ifTrue,
                           const std::function<Ids()>& ifFalse) {
  const std::array labels{module_.newId(), module_.newId()};
  const Id merge = module_.newId();
  statement(Op::OpSelectionMerge, {merge, spv::SelectionControlMask::MaskNone});
  statement(Op::OpBranchConditional, {condition, labels[0], labels[1]});
  std::vector<Operands> sources(types.size());
  for (const Id label : labels) {
    startBlock(label);
    known_.emplace_back();
    const Ids lanes = label == labels[0] ? ifTrue() : ifFalse();
    known_.pop_back();
    for (const auto [source, lane] : llvm::zip(sources, lanes)) llvm::append_values(source, lane, label_);
    statement(Op::OpBranch, {merge});
  }
  startBlock(merge);
  Ids results;
  for (const auto [type, source] : llvm::zip(types, sources))
    results.push_back(emit(Op::OpPhi, type, source));
  return results;
}

// The test comes before the loop and at its end. lavapipe would finish a round that is left midway, with the
// loads that all threads agree on, whose addresses may by then be stray.
Ids FunctionWriter::loop(const Ids& types, const Ids& initial, const std::function<Id(const Ids&)>& goesOn,
                         const std::function<Ids(const Ids&)>& body) {
  const auto repeat = [&] {
    const Id before = label_;
    const Id header = module_.newId();
    const Id inside = module_.newId();
    const Id latch = module_.newId();
    const Id merge = module_.newId();
    statement(Op::OpBranch, {header});
    startBlock(header);
    Ids carried;
    std::vector<size_t> blanks;
    for (const auto [type, first] : llvm::zip(types, initial)) {
      carried.push_back(emit(Op::OpPhi, type, {first, before, 0, latch}));
      blanks.push_back(code_.size() - 2);
    }
    statement(Op::OpLoopMerge, {merge, latch, spv::LoopControlMask::MaskNone});
    statement(Op::OpBranch, {inside});
    startBlock(inside);
    Ids next = body(carried);
    for (const auto [blank, lane] : llvm::zip(blanks, next)) code_[blank] = lane;
    const Id again = goesOn(next);
    statement(Op::OpBranch, {latch});
    startBlock(latch);
    statement(Op::OpBranchConditional, {again, header, merge});
    startBlock(merge);
    return next;
  };
  return branch(goesOn(initial), types, repeat, [&] { return initial; });
}

void FunctionWriter::writeFor(scf::ForOp op) {
  const mlir::ValueRange arguments = op.getBody()->getArguments();
  const Ids types = laneTypes(arguments);
  Ids initial = flatten(op.getInitArgs());
  initial.insert(initial.begin(), idOf(op.getLowerBound()));
  const auto goesOn = [&](const Ids& carried) {
    return emit(Op::OpSLessThan, module_.integerType(1), {carried[0], idOf(op.getUpperBound())});
  };
  const Ids last = loop(types, initial, goesOn, [&](const Ids& carried) {
    define(arguments, carried);
    Ids next = writeBlock(*op.getBody());
    next.insert(next.begin(), emit(Op::OpIAdd, types[0], {carried[0], idOf(op.getStep())}));
    return next;
  });
  define(op.getResults(), llvm::ArrayRef(last).drop_front());
}

void FunctionWriter::writeWhile(scf::WhileOp op) {
  assert(llvm::equal(op.getConditionOp().getArgs(), op.getBeforeArguments()));
  const auto goesOn = [&](const Ids& carried) {
    define(op.getBeforeArguments(), carried);
    return writeBlock(*op.getBeforeBody())[0];
  };
  const auto body = [&](const Ids& carried) {
    define(op.getAfterArguments(), carried);
    return writeBlock(*op.getAfterBody());
  };
  define(op.getResults(), loop(laneTypes(op.getInits()), flatten(op.getInits()), goesOn, body));
}

}  // namespace planish::spirv
