// Records operations in a graph. This is the one place that broadcasts, infers shapes, folds shape arithmetic
// and words the errors for them. Axes may count from the end. Names follow NumPy.
#pragma once

#include <variant>

#include "ir/graph.h"

namespace planish::ir {

// ---- Constants (builder_constants.cpp)

// A number that takes the element type of the tensors around it.
class Scalar {
 public:
  // NOLINTBEGIN(*-explicit-*)
  template <std::floating_point T>
  Scalar(T value) : value_(static_cast<double>(value)) {}
  template <std::integral T>
  Scalar(T value) : value_(static_cast<int64_t>(value)) {}
  // NOLINTEND(*-explicit-*)
  explicit Scalar(mlir::TypedAttr attribute);

  double real() const;
  // Truncates and saturates a float.
  int64_t integer() const;
  // The nearest value that `dtype` holds; integers wrap. Only kernels round to a small float.
  Scalar as(DType dtype) const;
  mlir::TypedAttr attribute(mlir::MLIRContext* context, DType dtype) const;

 private:
  std::variant<double, int64_t> value_;
};

Value constant(Graph& graph, DType dtype, const Shape& shape, ConstantData data);
Value full(Graph& graph, const Shape& shape, DType dtype, Scalar value);
Value fullLike(Value x, Scalar value);
// An integer or bool tensor whose elements are sizes or numbers.
Value fromElements(Graph& graph, const Shape& shape, std::vector<Expr> elements, DType dtype = DType::i64);

// Gets the result's coordinates.
using Formula = std::function<Expr(const Coordinates&)>;
using IndexMap = std::function<Coordinates(const Coordinates&)>;
// An int64 tensor of `formula(coordinates)`.
Value iota(Graph& graph, const Shape& shape, const Formula& formula);

// What is known of a value while compiling. Elements are in row-major order.
std::optional<Scalar> knownSplat(mlir::Value x);
// Of integer and bool tensors: constants, and small results of shape arithmetic.
std::optional<std::vector<Expr>> knownElements(Value x);
// Of constants of any type.
std::optional<std::vector<Scalar>> knownNumbers(Value x);

// ---- Index arithmetic (builder_views.cpp)

// One size may be the constant -1, for whatever is left.
Value reshape(Value x, Shape shape);
Value transpose(Value x, std::vector<int> permutation);
Value moveAxis(Value x, int64_t from, int64_t to);
// Axes of the result.
Value unsqueeze(Value x, const std::vector<int64_t>& axes);
Value squeeze(Value x, const std::vector<int64_t>& axes);
// Reads `x` at `map(coordinates)`, which the caller keeps in range.
Value view(Value x, const Shape& shape, const IndexMap& map);
Shape broadcastShapes(Graph& graph, const Shape& a, const Shape& b);
Value broadcastTo(Value x, const Shape& shape);
// `count` elements from `start`, which the caller keeps in range.
Value slice(Value x, int64_t axis, const Expr& start, const Expr& count, int64_t step = 1);
// Negative amounts cut.
Value pad(Value x, const Shape& before, const Shape& after, Scalar fill = 0);
Value concat(std::vector<Value> parts, int64_t axis);
// Like `view`, but the coordinate along `axes[j]` comes from `indices[j]`, which broadcasts to `shape`.
// A negative index counts from the end, and one out of range is an error when the program runs.
Value gather(Value x, const Shape& shape, const IndexMap& map, const std::vector<Value>& indices,
             const std::vector<int>& axes);
Value take(Value x, Value indices, int64_t axis);
// Turns the trailing axes of an already padded `x` into [positions..., window...].
Value windows(Value x, const Shape& window, std::span<const int64_t> strides,
              std::span<const int64_t> dilations);
// Puts `factor - 1` zeros after each element along an axis.
Value spreadOut(Value x, int axis, int64_t factor);
// Stores `x` in this layout and element type, with zeros in the layout's padding.
Value copy(Value x, const Layout& layout, DType storage);

// ---- Scalar arithmetic (builder_arithmetic.cpp)

class Operand {
 public:
  // NOLINTBEGIN(*-explicit-*)
  Operand(Value value) : value_(value) {}
  template <std::convertible_to<Scalar> T>
  Operand(T number) : number_(number) {}
  // NOLINTEND(*-explicit-*)
  Value value() const { return value_; }
  Scalar number() const { return number_; }

 private:
  Value value_;
  Scalar number_ = 0;
};

// Broadcasts the operands, whose element types must agree. At least one is a tensor.
Value apply(ScalarOp function, const std::vector<Operand>& operands);
Value cast(Value x, DType dtype);
Value bitcast(Value x, DType dtype);
// Zeros of int64. A run that computes one where `holds` is false fails with `problem`.
Value zeroOrFault(Value holds, const std::string& problem);
inline constexpr const char* kProblemAttribute = "problem";
// Narrower floats become float32, for work of several steps.
inline Value widened(Value x) { return isNarrowFloat(x.dtype()) ? cast(x, DType::f32) : x; }
// Integers that lie within the unsigned `words`. `locate` gives a word's coordinates, then the first bit in
// it.
Value bitFields(Value words, const Shape& shape, DType dtype, const IndexMap& locate);
// The same for bytes that are taken as one run of bits.
Value unpacked(Value bytes, const Shape& shape, DType dtype, const Formula& firstBit);
// Replaces uint4 codes by the entries of a table of 16.
Value lookUp(Value table, Value codes);

template <class A, class B>
concept TensorOperands = std::convertible_to<A, Operand> && std::convertible_to<B, Operand> &&
                         (std::same_as<A, Value> || std::same_as<B, Value>);

#define PLANISH_BINARY(name, function)        \
  template <class A, class B>                 \
    requires TensorOperands<A, B>             \
  Value name(A a, B b) {                      \
    return apply(ScalarOp::function, {a, b}); \
  }
PLANISH_BINARY(operator+, add)
PLANISH_BINARY(operator-, sub)
PLANISH_BINARY(operator*, mul)
PLANISH_BINARY(operator/, div)
PLANISH_BINARY(operator&, bitAnd)
PLANISH_BINARY(operator|, bitOr)
PLANISH_BINARY(operator^, bitXor)
PLANISH_BINARY(pow, pow)
PLANISH_BINARY(minimum, minimum)
PLANISH_BINARY(maximum, maximum)
PLANISH_BINARY(equal, equal)
PLANISH_BINARY(less, less)
PLANISH_BINARY(lessEqual, lessEqual)
#undef PLANISH_BINARY

#define PLANISH_UNARY(name, function) \
  inline Value name(Value x) { return apply(ScalarOp::function, {x}); }
PLANISH_UNARY(operator-, neg)
PLANISH_UNARY(operator~, bitNot)
PLANISH_UNARY(abs, abs)
PLANISH_UNARY(floor, floor)
PLANISH_UNARY(ceil, ceil)
PLANISH_UNARY(round, round)
PLANISH_UNARY(sqrt, sqrt)
PLANISH_UNARY(exp, exp)
PLANISH_UNARY(expm1, expm1)
PLANISH_UNARY(log, log)
PLANISH_UNARY(log1p, log1p)
PLANISH_UNARY(sin, sin)
PLANISH_UNARY(cos, cos)
PLANISH_UNARY(atan, atan)
PLANISH_UNARY(tanh, tanh)
PLANISH_UNARY(erf, erf)
PLANISH_UNARY(sigmoid, sigmoid)
PLANISH_UNARY(gelu, gelu)
PLANISH_UNARY(geluTanh, geluTanh)
#undef PLANISH_UNARY

inline Value where(Value condition, Operand a, Operand b) {
  return apply(ScalarOp::select, {condition, a, b});
}
inline Value clip(Value x, Operand low, Operand high) { return minimum(maximum(x, low), high); }
// A maximum whose gradient at 0 is 0, rather than the mean of both sides'.
Value relu(Value x);
inline constexpr const char* kReluAttribute = "relu";
inline Value isNan(Value x) { return ~equal(x, x); }

// ---- Reductions and products (builder_products.cpp)

// The value that a reduction of nothing gives.
Scalar identityOf(Reduction reduction, DType dtype);
Value reduce(Reduction reduction, Value x, const std::vector<int64_t>& axes, bool keepAxes = false);
Value mean(Value x, const std::vector<int64_t>& axes, bool keepAxes = false);
// [B, M, K] times [B, K, N].
Value contraction(Value lhs, Value rhs);
Value matmul(Value a, Value b);
// `x` is [N, C, spatial...] and already padded; `filter` is [O, C / groups, window...].
Value convolution(Value x, Value filter, const std::vector<int64_t>& strides,
                  const std::vector<int64_t>& dilations, int64_t groups);

Value softmax(Value x, int64_t axis);
// Layer norm (centered) or RMS norm over the axes from `firstAxis` on, without scale and bias.
Value normalize(Value x, int64_t firstAxis, double epsilon, bool centered);
// See graph.attention. `bias` may be null, and is broadcast.
Value attention(Value query, Value key, Value value, Value bias, double scale, bool zeroNanRows);

// ---- Lines along an axis (builder_lines.cpp)

// See graph.scan.
Value scan(Reduction reduction, Value x, int64_t axis, bool logarithmic = false);
// The int64 positions of the first `count` elements in sorted order. See graph.sort.
Value argsort(Value x, int64_t axis, const Expr& count, bool descending = false);
// `updates` is shaped like `x` but for `axis`, and `positions`, which the caller keeps in range, broadcasts
// to it. Without a reduction the last update of a position wins.
Value scatter(Value x, int64_t axis, Value positions, Value updates, std::optional<Reduction> reduction = {});

// ---- The reverse of reading (builder_adjoints.cpp)

// A tensor of `shape` whose elements are the sums of those of `x` that a view with these stored coordinates
// would have read there.
Value unview(Value x, const Shape& shape, const Coordinates& coordinates);
// Puts `updates` into `x` where `op`, a gather from a tensor shaped like `x`, reads.
Value writeBack(Value x, GatherOp op, Value updates, std::optional<Reduction> reduction);

}  // namespace planish::ir
