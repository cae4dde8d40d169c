// Elementary functions of float32 and float64 scalars and vectors, as straight-line code with no library
// calls.
#pragma once

#include "targets/common/code.h"

namespace planish::codegen {

inline Val sqrt(Val x) { return intrinsic("llvm.sqrt", {x}); }
inline Val floor(Val x) { return intrinsic("llvm.floor", {x}); }
inline Val ceil(Val x) { return intrinsic("llvm.ceil", {x}); }
inline Val trunc(Val x) { return intrinsic("llvm.trunc", {x}); }
inline Val roundToEven(Val x) { return intrinsic("llvm.roundeven", {x}); }
inline Val copySign(Operand magnitude, Val sign) { return intrinsic("llvm.copysign", {magnitude, sign}); }
inline Val isNan(Val x) { return notEqual(x, x); }
inline bool isDouble(Val x) { return x.bits() == 64; }

// A number to twice the precision.
struct Sum {
  Val rounded;
  Val error;
};
Sum exactSum(Val a, Val b);

constexpr double factorial(int n) { return n <= 1 ? 1 : n * factorial(n - 1); }
constexpr double alternating(int n) { return n % 2 == 0 ? 1 : -1; }

// Lowest power first.
Val polynomial(Val x, llvm::ArrayRef<double> coefficients);
// The first `count` terms of the series whose n-th coefficient is `coefficient(n)`.
Val series(Val x, int count, const std::function<double(int)>& coefficient);

Val exp(Val x);
// For float32 x <= 0, within 3e-7 and in half the operations.
Val expOfDifference(Val x);
Val expm1(Val x);
Val log(Val x);
Val log1p(Val x);
Val pow(Val x, Val y);
Val tanh(Val x);
Val sigmoid(Val x);
Val erf(Val x);
Val gelu(Val x);
Val geluTanh(Val x);

Val sin(Val x);
Val cos(Val x);
Val atan(Val x);
// Exact, with the sign of `x`.
Val fmod(Val x, Val y);

}  // namespace planish::codegen
