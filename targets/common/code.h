// A small language for writing kernels: scalar and vector values with operators, memory, and control flow.
// It builds `arith`, `vector` and `scf` operations, with the LLVM dialect for memory and intrinsics.
#pragma once

#include <mlir/Dialect/Arith/IR/Arith.h>
#include <mlir/Dialect/LLVMIR/LLVMDialect.h>
#include <mlir/IR/Builders.h>

#include <functional>
#include <span>

#include "planish/dtype.h"

namespace planish::codegen {

class Code;

// A scalar or a one-dimensional vector. Integer operators are signed. Where the two meet, a scalar is spread
// over the vector's lanes, and a C++ number takes the other operand's type.
class Val {
 public:
  Val() = default;
  Val(Code& code, mlir::Value value) : code_(&code), value_(value) {}

  explicit operator bool() const { return code_ != nullptr; }
  Code& code() const { return *code_; }
  mlir::Value mlir() const { return value_; }
  mlir::Type type() const { return value_.getType(); }
  mlir::Type elementType() const;
  int lanes() const;
  int bits() const { return static_cast<int>(elementType().getIntOrFloatBitWidth()); }
  bool isFloat() const { return mlir::isa<mlir::FloatType>(elementType()); }
  // This value's lanes with another element type.
  mlir::Type typeWith(mlir::Type element) const;

  // A constant of the same type.
  template <class Number>
  Val like(Number number) const;
  Val spread(int lanes) const;
  Val operator[](int lane) const;
  Val with(int lane, Val element) const;

 private:
  Code* code_ = nullptr;
  mlir::Value value_;
};

using Vals = std::vector<Val>;

// Either side of a binary operator.
class Operand {
 public:
  // NOLINTBEGIN(*-explicit-*)
  Operand(Val value) : value_(value) {}
  template <std::floating_point T>
  Operand(T number) : real_(number), isReal_(true) {}
  template <std::integral T>
  Operand(T number) : integer_(static_cast<int64_t>(number)) {}
  // NOLINTEND(*-explicit-*)

  // Gives all operands one type. At least one is a Val.
  static Vals unify(std::initializer_list<Operand> operands);

 private:
  Val value_;
  double real_ = 0;
  int64_t integer_ = 0;
  bool isReal_ = false;
};

// Float sums and products may fuse into multiply-adds.
Val operator+(Operand a, Operand b);
Val operator-(Operand a, Operand b);
Val operator*(Operand a, Operand b);
Val operator/(Operand a, Operand b);
Val operator%(Operand a, Operand b);
Val operator&(Operand a, Operand b);
Val operator|(Operand a, Operand b);
Val operator^(Operand a, Operand b);
Val operator<<(Operand a, Operand b);
Val operator>>(Operand a, Operand b);
Val operator-(Val x);
Val operator~(Val x);
// False if either side is NaN, except for `notEqual`.
Val operator<(Operand a, Operand b);
Val operator<=(Operand a, Operand b);
inline Val operator>(Operand a, Operand b) { return b < a; }
inline Val operator>=(Operand a, Operand b) { return b <= a; }
Val equal(Operand a, Operand b);
Val notEqual(Operand a, Operand b);

Val divideUnsigned(Operand a, Operand b);
Val remainderUnsigned(Operand a, Operand b);
Val shiftRightUnsigned(Operand a, Operand b);
Val lessUnsigned(Operand a, Operand b);

Val select(Val condition, Operand a, Operand b);
// One instruction each: they keep a NaN in `a` and ignore one in `b`.
Val min(Operand a, Operand b);
Val max(Operand a, Operand b);
Val abs(Val x);
Val fma(Operand a, Operand b, Operand c);
// For where it matters that the product is not rounded, which a Vulkan device may do in `fma`.
Val exactFma(Operand a, Operand b, Operand c);
// An LLVM intrinsic whose operands and result are of one type, such as "llvm.sqrt".
Val intrinsic(const char* name, std::initializer_list<Operand> operands);

// These keep the lanes, and take the new element type. Float to integer must be in range.
Val convert(Val x, mlir::Type element);
Val convertUnsigned(Val x, mlir::Type element);
Val bitcast(Val x, mlir::Type element);
// Keeps the bits, and takes the whole new type.
Val reinterpret(Val x, mlir::Type type);
Val shuffle(Val a, Val b, llvm::ArrayRef<int64_t> lanes);
Val vectorOf(std::span<const Val> elements);
// Combines the lanes pairwise, of which there are a power of two.
Val reduceLanes(Val x, const std::function<Val(Val, Val)>& combine);
Val anyLane(Val mask);

// An address in some address space, and the type of the elements there.
class Pointer {
 public:
  Pointer() = default;
  // `alignment` is in bytes.
  Pointer(Val address, mlir::Type element, int64_t alignment = 1)
      : address_(address), element_(element), alignment_(alignment) {}

  Val address() const { return address_; }
  mlir::Type elementType() const { return element_; }
  int64_t elementBytes() const;
  // Promises that the memory does not change while the kernel runs, which lets loads move freely.
  Pointer readOnly() const;
  Pointer aligned(int64_t bytes) const;

  // In elements. `multipleOf` is what is known to divide the offset. A vector gives an address for each lane.
  Pointer advance(Val offset, int64_t multipleOf = 1) const;
  Pointer operator+(Val offset) const { return advance(offset); }
  Pointer operator+(int64_t offset) const;

  // Masked-off lanes are not touched, and load as zeros.
  Val load(int lanes = 1, Val mask = {}) const;
  void store(Val value, Val mask = {}) const;

 private:
  Val address_;
  mlir::Type element_;
  int64_t alignment_ = 1;
  bool readOnly_ = false;
};

class Code {
 public:
  explicit Code(mlir::MLIRContext* context) : builder_(context) {}
  Code(const Code&) = delete;
  Code& operator=(const Code&) = delete;
  virtual ~Code() = default;

  mlir::OpBuilder& builder() { return builder_; }
  mlir::Location location() { return builder_.getUnknownLoc(); }
  template <class Op, class... Arguments>
  Op create(Arguments&&... arguments) {
    return Op::create(builder_, location(), std::forward<Arguments>(arguments)...);
  }
  template <class Op, class... Arguments>
  Val make(Arguments&&... arguments) {
    return {*this, create<Op>(std::forward<Arguments>(arguments)...)->getResult(0)};
  }

  mlir::Type integerType(int bits) { return builder_.getIntegerType(bits); }
  mlir::Type f32Type() { return builder_.getF32Type(); }
  mlir::Type pointerType(unsigned addressSpace = 0);
  static mlir::Type vectorType(mlir::Type element, int lanes);
  // In memory a bool is a byte, and a bfloat16 an integer, which LLVM moves without converting it.
  mlir::Type storageType(DType dtype);
  // In registers a bool is a bit, and narrower floats and small integers have 32 bits.
  mlir::Type computeType(DType dtype);

  Val integer(mlir::Type type, int64_t value);
  Val real(mlir::Type type, double value);
  Val i32(int64_t value) { return integer(integerType(32), value); }
  Val i64(int64_t value) { return integer(integerType(64), value); }
  Val f32(double value, int lanes = 1) { return real(vectorType(f32Type(), lanes), value); }
  // 0, 1, 2, ...
  Val laneNumbers(mlir::Type element, int lanes);

  // The body gets the counter and the carried values, and returns their next values.
  using LoopBody = std::function<Vals(Val, const Vals&)>;
  Vals forRange(Operand begin, Operand end, Operand step, const Vals& initial, const LoopBody& body);
  void forRange(Operand begin, Operand end, Operand step, const std::function<void(Val)>& body);
  Vals whileLoop(const Vals& initial, const std::function<Val(const Vals&)>& condition,
                 const std::function<Vals(const Vals&)>& body);
  void ifThen(Val condition, const std::function<void()>& body, const std::function<void()>& otherwise = {});
  Vals ifElse(Val condition, const std::function<Vals()>& ifTrue, const std::function<Vals()>& ifFalse);
  // Whether a value made earlier can be used at the point where code is now being added.
  bool isVisible(Val value);

  // Calls an LLVM intrinsic. `result` may be null.
  virtual Val call(llvm::StringRef name, mlir::Type result, const Vals& arguments);
  // Inline assembly with LLVM's operand syntax and constraints.
  Vals assembly(llvm::StringRef text, llvm::StringRef constraints, llvm::ArrayRef<mlir::Type> results,
                const Vals& arguments, bool hasSideEffects = true);

  // ---- What a target may do better than the portable code

  // 2^x in float32 for x <= 0, within 3e-7. It may flush what is below 2^-126 to 0, and keeps NaN.
  virtual Val exp2NonPositive(Val x);
  // Nearly always rounded correctly, for a divisor between 1 and 2^100.
  virtual Val moderateQuotient(Val a, Val b) { return a / b; }
  // From float32 to bfloat16, rounding to nearest even.
  virtual Val roundToBf16(Val x);
  // The lanes of `table()`, 16 float32 numbers, at `codes`. Null if that is better read from memory.
  virtual Val permute(const std::function<Val()>& /*table*/, Val /*codes*/) { return {}; }
  // Whether a needless load costs less than a branch, as it does where loads can overlap only between
  // branches.
  virtual bool avoidsBranches() const { return false; }

  // ---- What a target must replace if its instructions are not IEEE's, or not LLVM's

  virtual Val fusedMultiplyAdd(Val a, Val b, Val c) { return fma(a, b, c); }
  virtual Val roundedQuotient(Val a, Val b) { return a / b; }
  virtual Val fromF16(Val stored) { return convert(stored, f32Type()); }
  virtual Val roundToF16(Val x) { return convert(x, storageType(DType::f16)); }
  virtual Val anyOf(Val mask) { return notEqual(reinterpret(mask, integerType(mask.lanes())), 0); }
  // Whether float32 functions may use float64 along the way.
  virtual bool hasDoubles() const { return true; }

 private:
  mlir::OpBuilder builder_;
};

template <class Number>
Val Val::like(Number number) const {
  return isFloat() ? code_->real(type(), static_cast<double>(number))
                   : code_->integer(type(), static_cast<int64_t>(number));
}

}  // namespace planish::codegen
