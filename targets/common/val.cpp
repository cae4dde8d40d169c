// Values and their operators.
#include <mlir/Dialect/Vector/IR/VectorOps.h>
#include <mlir/IR/TypeUtilities.h>

#include <numeric>

#include "targets/common/code.h"

namespace planish::codegen {
namespace {

namespace arith = mlir::arith;

template <class Op>
Val binary(Operand a, Operand b) {
  const Vals x = Operand::unify({a, b});
  return x[0].code().make<Op>(x[0].mlir(), x[1].mlir());
}

template <class FloatOp, class IntegerOp>
Val arithmetic(Operand a, Operand b) {
  const Vals x = Operand::unify({a, b});
  if (!x[0].isFloat()) return binary<IntegerOp>(x[0], x[1]);
  return x[0].code().make<FloatOp>(x[0].mlir(), x[1].mlir(), arith::FastMathFlags::contract);
}

Val comparison(Operand a, Operand b, arith::CmpFPredicate forFloats, arith::CmpIPredicate forIntegers) {
  const Vals x = Operand::unify({a, b});
  if (x[0].isFloat()) return x[0].code().make<arith::CmpFOp>(forFloats, x[0].mlir(), x[1].mlir());
  return x[0].code().make<arith::CmpIOp>(forIntegers, x[0].mlir(), x[1].mlir());
}

template <class Extend, class ToFloat, class FromFloat>
Val conversion(Val x, mlir::Type element) {
  if (x.elementType() == element) return x;
  Code& code = x.code();
  const mlir::Type type = x.typeWith(element);
  const bool widens = static_cast<int>(element.getIntOrFloatBitWidth()) > x.bits();
  if (x.isFloat() != mlir::isa<mlir::FloatType>(element))
    return x.isFloat() ? code.make<FromFloat>(type, x.mlir()) : code.make<ToFloat>(type, x.mlir());
  if (x.isFloat())
    return widens ? code.make<arith::ExtFOp>(type, x.mlir()) : code.make<arith::TruncFOp>(type, x.mlir());
  return widens ? code.make<Extend>(type, x.mlir()) : code.make<arith::TruncIOp>(type, x.mlir());
}

}  // namespace

mlir::Type Val::elementType() const { return mlir::getElementTypeOrSelf(type()); }

int Val::lanes() const {
  const auto vector = mlir::dyn_cast<mlir::VectorType>(type());
  return vector ? static_cast<int>(vector.getNumElements()) : 1;
}

mlir::Type Val::typeWith(mlir::Type element) const { return Code::vectorType(element, lanes()); }

Val Val::spread(int count) const {
  if (lanes() == count) return *this;
  assert(lanes() == 1);
  return code_->make<mlir::vector::BroadcastOp>(Code::vectorType(type(), count), value_);
}

Val Val::operator[](int lane) const {
  return lanes() == 1 ? *this : code_->make<mlir::vector::ExtractOp>(value_, int64_t{lane});
}

Val Val::with(int lane, Val element) const {
  return lanes() == 1 ? element : code_->make<mlir::vector::InsertOp>(element.mlir(), value_, int64_t{lane});
}

Vals Operand::unify(std::initializer_list<Operand> operands) {
  Val widest;
  for (const Operand& operand : operands)
    if (operand.value_ && (!widest || operand.value_.lanes() > widest.lanes())) widest = operand.value_;
  Vals values;
  for (const Operand& operand : operands) {
    values.push_back(operand.value_    ? operand.value_.spread(widest.lanes())
                     : operand.isReal_ ? widest.like(operand.real_)
                                       : widest.like(operand.integer_));
    assert(values.back().type() == widest.type());
  }
  return values;
}

Val operator+(Operand a, Operand b) { return arithmetic<arith::AddFOp, arith::AddIOp>(a, b); }
Val operator-(Operand a, Operand b) { return arithmetic<arith::SubFOp, arith::SubIOp>(a, b); }
Val operator*(Operand a, Operand b) { return arithmetic<arith::MulFOp, arith::MulIOp>(a, b); }
Val operator/(Operand a, Operand b) { return arithmetic<arith::DivFOp, arith::DivSIOp>(a, b); }
Val operator%(Operand a, Operand b) { return binary<arith::RemSIOp>(a, b); }
Val operator&(Operand a, Operand b) { return binary<arith::AndIOp>(a, b); }
Val operator|(Operand a, Operand b) { return binary<arith::OrIOp>(a, b); }
Val operator^(Operand a, Operand b) { return binary<arith::XOrIOp>(a, b); }
Val operator<<(Operand a, Operand b) { return binary<arith::ShLIOp>(a, b); }
Val operator>>(Operand a, Operand b) { return binary<arith::ShRSIOp>(a, b); }
Val operator-(Val x) { return x.isFloat() ? x.code().make<arith::NegFOp>(x.mlir()) : 0 - x; }
Val operator~(Val x) { return x ^ -1; }

Val operator<(Operand a, Operand b) {
  return comparison(a, b, arith::CmpFPredicate::OLT, arith::CmpIPredicate::slt);
}
Val operator<=(Operand a, Operand b) {
  return comparison(a, b, arith::CmpFPredicate::OLE, arith::CmpIPredicate::sle);
}
Val equal(Operand a, Operand b) {
  return comparison(a, b, arith::CmpFPredicate::OEQ, arith::CmpIPredicate::eq);
}
Val notEqual(Operand a, Operand b) {
  return comparison(a, b, arith::CmpFPredicate::UNE, arith::CmpIPredicate::ne);
}

Val divideUnsigned(Operand a, Operand b) { return binary<arith::DivUIOp>(a, b); }
Val remainderUnsigned(Operand a, Operand b) { return binary<arith::RemUIOp>(a, b); }
Val shiftRightUnsigned(Operand a, Operand b) { return binary<arith::ShRUIOp>(a, b); }
Val lessUnsigned(Operand a, Operand b) {
  return comparison(a, b, arith::CmpFPredicate::OLT, arith::CmpIPredicate::ult);
}

Val select(Val condition, Operand a, Operand b) {
  Vals x = Operand::unify({a, b});
  if (condition.lanes() > 1)
    for (Val& side : x) side = side.spread(condition.lanes());
  return condition.code().make<arith::SelectOp>(condition.mlir(), x[0].mlir(), x[1].mlir());
}

Val min(Operand a, Operand b) { return select(b < a, b, a); }
Val max(Operand a, Operand b) { return select(a < b, b, a); }
Val abs(Val x) { return x.isFloat() ? intrinsic("llvm.fabs", {x}) : max(x, -x); }

Val fma(Operand a, Operand b, Operand c) {
  const Vals x = Operand::unify({a, b, c});
  if (!x[0].isFloat()) return x[0] * x[1] + x[2];
  return x[0].code().make<mlir::LLVM::FMAOp>(x[0].mlir(), x[1].mlir(), x[2].mlir());
}

Val exactFma(Operand a, Operand b, Operand c) {
  const Vals x = Operand::unify({a, b, c});
  return x[0].code().fusedMultiplyAdd(x[0], x[1], x[2]);
}

Val intrinsic(const char* name, std::initializer_list<Operand> operands) {
  const Vals x = Operand::unify(operands);
  return x[0].code().call(name, x[0].type(), x);
}

Val convert(Val x, mlir::Type element) {
  return conversion<arith::ExtSIOp, arith::SIToFPOp, arith::FPToSIOp>(x, element);
}

Val convertUnsigned(Val x, mlir::Type element) {
  return conversion<arith::ExtUIOp, arith::UIToFPOp, arith::FPToUIOp>(x, element);
}

Val bitcast(Val x, mlir::Type element) { return reinterpret(x, x.typeWith(element)); }

Val reinterpret(Val x, mlir::Type type) {
  return x.type() == type ? x : x.code().make<mlir::LLVM::BitcastOp>(type, x.mlir());
}

Val shuffle(Val a, Val b, llvm::ArrayRef<int64_t> lanes) {
  if (lanes.size() == 1)
    return lanes[0] < a.lanes() ? a[static_cast<int>(lanes[0])] : b[static_cast<int>(lanes[0]) - a.lanes()];
  return a.code().make<mlir::vector::ShuffleOp>(a.mlir(), b.mlir(), lanes);
}

Val vectorOf(std::span<const Val> elements) {
  Val vector = elements[0].spread(static_cast<int>(elements.size()));
  for (int lane = 1; lane < vector.lanes(); ++lane) vector = vector.with(lane, elements[lane]);
  return vector;
}

Val reduceLanes(Val x, const std::function<Val(Val, Val)>& combine) {
  while (x.lanes() > 1) {
    std::vector<int64_t> lanes(x.lanes());
    std::iota(lanes.begin(), lanes.end(), 0);
    const llvm::ArrayRef all(lanes);
    x = combine(shuffle(x, x, all.take_front(all.size() / 2)), shuffle(x, x, all.take_back(all.size() / 2)));
  }
  return x;
}

Val anyLane(Val mask) { return mask.code().anyOf(mask); }

}  // namespace planish::codegen
