// Types, constants, memory and control flow.
#include "targets/common/code.h"

#include <mlir/Dialect/SCF/IR/SCF.h>
#include <mlir/IR/TypeUtilities.h>

#include <numeric>

namespace planish::codegen {
namespace {

namespace LLVM = mlir::LLVM;
namespace scf = mlir::scf;

llvm::SmallVector<mlir::Value> unwrap(const Vals& values) {
  return llvm::map_to_vector(values, [](Val value) { return value.mlir(); });
}

Vals wrap(Code& code, mlir::ValueRange values) {
  Vals wrapped;
  for (mlir::Value value : values) wrapped.emplace_back(code, value);
  return wrapped;
}

Val constant(Code& code, mlir::Type type, mlir::TypedAttr scalar) {
  if (auto vector = mlir::dyn_cast<mlir::VectorType>(type))
    return code.make<mlir::arith::ConstantOp>(mlir::DenseElementsAttr::get(vector, mlir::Attribute(scalar)));
  return code.make<mlir::arith::ConstantOp>(scalar);
}

}  // namespace

int64_t Pointer::elementBytes() const {
  return element_.isIntOrFloat() ? element_.getIntOrFloatBitWidth() / 8 : 8;
}

Pointer Pointer::readOnly() const {
  Pointer result = *this;
  result.readOnly_ = true;
  return result;
}

Pointer Pointer::aligned(int64_t bytes) const {
  Pointer result = *this;
  result.alignment_ = bytes;
  return result;
}

Pointer Pointer::advance(Val offset, int64_t multipleOf) const {
  Pointer result = aligned(std::gcd(alignment_, multipleOf * elementBytes()));
  const mlir::Type type =
      Code::vectorType(address_.elementType(), std::max(offset.lanes(), address_.lanes()));
  result.address_ =
      offset.code().make<LLVM::GEPOp>(type, element_, address_.mlir(), mlir::ValueRange{offset.mlir()});
  return result;
}

Pointer Pointer::operator+(int64_t offset) const {
  return offset == 0 ? *this : advance(address_.code().i64(offset), offset);
}

Val Pointer::load(int lanes, Val mask) const {
  Code& code = address_.code();
  const mlir::Type type = Code::vectorType(element_, lanes);
  const auto alignment = static_cast<unsigned>(alignment_);
  const bool scattered = address_.lanes() > 1;
  const auto whole = [&] {
    return code.make<LLVM::LoadOp>(type, address_.mlir(), alignment, false, false, readOnly_);
  };
  if (!mask && !scattered) return whole();
  const Val zeros = code.make<LLVM::ZeroOp>(type);
  if (lanes == 1) return code.ifElse(mask, [&] { return Vals{whole()}; }, [&] { return Vals{zeros}; })[0];
  const Val active = (mask ? mask : code.integer(code.integerType(1), 1)).spread(lanes);
  if (scattered)
    return code.make<LLVM::masked_gather>(type, address_.mlir(), active.mlir(), zeros.mlir(), alignment);
  return code.make<LLVM::MaskedLoadOp>(type, address_.mlir(), active.mlir(), zeros.mlir(), alignment);
}

void Pointer::store(Val value, Val mask) const {
  Code& code = address_.code();
  assert(value.elementType() == element_);
  const auto alignment = static_cast<unsigned>(alignment_);
  const bool scattered = address_.lanes() > 1;
  const auto whole = [&] { code.create<LLVM::StoreOp>(value.mlir(), address_.mlir(), alignment); };
  if (!scattered && (!mask || mask.lanes() == 1)) return mask ? code.ifThen(mask, whole) : whole();
  const Val active = (mask ? mask : code.integer(code.integerType(1), 1)).spread(value.lanes());
  if (scattered)
    code.create<LLVM::masked_scatter>(value.mlir(), address_.mlir(), active.mlir(), alignment);
  else
    code.create<LLVM::MaskedStoreOp>(value.mlir(), address_.mlir(), active.mlir(), alignment);
}

mlir::Type Code::pointerType(unsigned addressSpace) {
  return LLVM::LLVMPointerType::get(builder_.getContext(), addressSpace);
}

mlir::Type Code::vectorType(mlir::Type element, int lanes) {
  return lanes == 1 ? element : mlir::VectorType::get({lanes}, element);
}

mlir::Type Code::storageType(DType dtype) {
  switch (dtype) {
    case DType::f16: return builder_.getF16Type();

    case DType::f32: return builder_.getF32Type();
    case DType::f64: return builder_.getF64Type();
    default: return integerType(8 * byteWidth(dtype));
  }
}

mlir::Type Code::computeType(DType dtype) {
  if (isNarrowFloat(dtype)) return f32Type();
  return dtype == DType::boolean ? integerType(1)
         : isSmallInteger(dtype) ? integerType(32)
                                 : storageType(dtype);
}

Val Code::integer(mlir::Type type, int64_t value) {
  const mlir::Type element = mlir::getElementTypeOrSelf(type);
  return constant(
      *this, type,
      builder_.getIntegerAttr(element, llvm::APInt(64, value).trunc(element.getIntOrFloatBitWidth())));
}

Val Code::real(mlir::Type type, double value) {
  return constant(*this, type, builder_.getFloatAttr(mlir::getElementTypeOrSelf(type), value));
}

Val Code::laneNumbers(mlir::Type element, int lanes) {
  if (lanes == 1) return integer(element, 0);
  llvm::SmallVector<llvm::APInt> numbers;
  for (int lane = 0; lane < lanes; ++lane) numbers.emplace_back(element.getIntOrFloatBitWidth(), lane);
  return make<mlir::arith::ConstantOp>(
      mlir::DenseElementsAttr::get(mlir::VectorType::get({lanes}, element), numbers));
}

Vals Code::forRange(Operand begin, Operand end, Operand step, const Vals& initial, const LoopBody& body) {
  const Vals range = Operand::unify({begin, end, step});
  const auto fill = [&](mlir::OpBuilder&, mlir::Location, mlir::Value, mlir::ValueRange) {};
  auto loop = create<scf::ForOp>(range[0].mlir(), range[1].mlir(), range[2].mlir(), unwrap(initial), fill);
  const mlir::OpBuilder::InsertionGuard guard(builder_);
  builder_.setInsertionPointToEnd(loop.getBody());
  const Vals next = body({*this, loop.getInductionVar()}, wrap(*this, loop.getRegionIterArgs()));
  create<scf::YieldOp>(unwrap(next));
  return wrap(*this, loop.getResults());
}

void Code::forRange(Operand begin, Operand end, Operand step, const std::function<void(Val)>& body) {
  forRange(begin, end, step, {}, [&](Val counter, const Vals&) {
    body(counter);
    return Vals{};
  });
}

Vals Code::whileLoop(const Vals& initial, const std::function<Val(const Vals&)>& condition,
                     const std::function<Vals(const Vals&)>& body) {
  const auto values = unwrap(initial);
  auto loop = create<scf::WhileOp>(mlir::ValueRange(values).getTypes(), values, nullptr, nullptr);
  const mlir::OpBuilder::InsertionGuard guard(builder_);
  builder_.setInsertionPointToEnd(loop.getBeforeBody());
  const Val goesOn = condition(wrap(*this, loop.getBeforeArguments()));
  create<scf::ConditionOp>(goesOn.mlir(), loop.getBeforeArguments());
  builder_.setInsertionPointToEnd(loop.getAfterBody());
  const Vals next = body(wrap(*this, loop.getAfterArguments()));
  create<scf::YieldOp>(unwrap(next));
  return wrap(*this, loop.getResults());
}

void Code::ifThen(Val condition, const std::function<void()>& body, const std::function<void()>& otherwise) {
  const auto branch = [](const std::function<void()>& emit) {
    return [&emit] {
      if (emit) emit();
      return Vals{};
    };
  };
  ifElse(condition, branch(body), branch(otherwise));
}

Vals Code::ifElse(Val condition, const std::function<Vals()>& ifTrue, const std::function<Vals()>& ifFalse) {
  // The results' types are known only from the branches, so those are built in a stand-in first.
  auto draft = create<scf::IfOp>(mlir::TypeRange(), condition.mlir(), true, true);
  llvm::SmallVector<mlir::Value> results;
  for (const bool taken : {true, false}) {
    const mlir::OpBuilder::InsertionGuard guard(builder_);
    builder_.setInsertionPointToEnd(taken ? draft.thenBlock() : draft.elseBlock());
    results = unwrap(taken ? ifTrue() : ifFalse());
    create<scf::YieldOp>(results);
  }
  if (results.empty()) return {};
  auto branch = create<scf::IfOp>(mlir::ValueRange(results).getTypes(), condition.mlir(), false, false);
  branch.getThenRegion().takeBody(draft.getThenRegion());
  branch.getElseRegion().takeBody(draft.getElseRegion());
  draft.erase();
  return wrap(*this, branch.getResults());
}

bool Code::isVisible(Val value) {
  return value.mlir().getParentRegion()->isAncestor(builder_.getInsertionBlock()->getParent());
}

Val Code::call(llvm::StringRef name, mlir::Type result, const Vals& arguments) {
  const mlir::StringAttr callee = builder_.getStringAttr(name);
  if (result) return make<LLVM::CallIntrinsicOp>(result, callee, unwrap(arguments));
  create<LLVM::CallIntrinsicOp>(callee, unwrap(arguments));
  return {};
}

Vals Code::assembly(llvm::StringRef text, llvm::StringRef constraints, llvm::ArrayRef<mlir::Type> results,
                    const Vals& arguments, bool hasSideEffects) {
  llvm::SmallVector<mlir::Type, 1> type(results);
  if (results.size() > 1) type = {LLVM::LLVMStructType::getLiteral(builder_.getContext(), results)};
  auto op = create<LLVM::InlineAsmOp>(type, unwrap(arguments), text, constraints, hasSideEffects, false,
                                      LLVM::TailCallKind::None, LLVM::AsmDialectAttr(), mlir::ArrayAttr());
  if (results.size() <= 1) return wrap(*this, op->getResults());
  Vals values;
  for (int64_t i = 0; i < std::ssize(results); ++i)
    values.push_back(make<LLVM::ExtractValueOp>(op->getResult(0), i));
  return values;
}

}  // namespace planish::codegen
