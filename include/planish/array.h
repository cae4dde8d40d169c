// The values that a function sees while it is recorded. They last until that recording ends.
#pragma once

#include <concepts>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "planish/tensor.h"

namespace planish {

class Array;
class Recorder;

// A number of elements, which may differ from call to call. Arithmetic keeps it so. Asking for its value, or
// comparing it, ties the recording to that answer.
class PLANISH_EXPORT Size {
 public:
  template <std::integral Integer>
  Size(Integer number) : number_(static_cast<int64_t>(number)) {}  // NOLINT(*-explicit-*)
  // An integer scalar, which the host then reads in each run.
  explicit Size(const Array& scalar);

  // Nothing unless it is the same in every call.
  std::optional<int64_t> fixed() const;
  int64_t value() const;
  std::string text() const;

  friend Size operator+(const Size& a, const Size& b) { return combine('+', a, b); }
  friend Size operator-(const Size& a, const Size& b) { return combine('-', a, b); }
  friend Size operator*(const Size& a, const Size& b) { return combine('*', a, b); }
  // These round down, and the divisor must be positive.
  friend Size operator/(const Size& a, const Size& b) { return combine('/', a, b); }
  friend Size operator%(const Size& a, const Size& b) { return a - a / b * b; }
  friend bool operator==(const Size& a, const Size& b) { return combine('=', a, b).value() != 0; }
  friend bool operator<(const Size& a, const Size& b) { return combine('<', a, b).value() != 0; }
  friend bool operator>(const Size& a, const Size& b) { return b < a; }
  friend bool operator<=(const Size& a, const Size& b) { return !(b < a); }
  friend bool operator>=(const Size& a, const Size& b) { return !(a < b); }

 private:
  friend class Recorder;
  static Size combine(char operation, const Size& a, const Size& b);

  uint64_t recording_ = 0;  // none for a plain number
  int64_t number_;          // or its place among the recording's expressions
};

using Extents = std::vector<Size>;
using Arrays = std::vector<Array>;

// The operation with NumPy's name, such as "add" or "tanh", on each element of the broadcast operands.
PLANISH_EXPORT Array elementwise(std::string_view name, const Arrays& operands);

class PLANISH_EXPORT Array {
 public:
  // Numbers and sizes are weak: they take the type of the array that they meet, as Python's do in NumPy.
  // NOLINTBEGIN(*-explicit-*)
  template <std::floating_point Real>
  Array(Real number) : Array(weak(static_cast<double>(number))) {}
  template <std::integral Integer>
  Array(Integer number) : Array(std::same_as<Integer, bool> ? weak(number != 0) : Array(Size(number))) {}
  Array(const Size& size);
  // Copies the elements into the program, as a constant.
  Array(const Tensor& tensor);
  // NOLINTEND(*-explicit-*)

  DType dtype() const;
  bool isWeak() const { return isWeak_; }
  // If it follows from nothing but numbers that the function was passed, their widest type.
  std::optional<DType> parameterType() const;
  int rank() const;
  Extents shape() const;
  Size size(int64_t axis) const;
  // "float32 [x.shape[0], 3]"
  std::string typeText() const;

  // NOLINTBEGIN(*-macro-parentheses)
#define PLANISH_OPERATOR(symbol, name) \
  friend Array operator symbol(const Array& a, const Array& b) { return elementwise(name, {a, b}); }
  // NOLINTEND(*-macro-parentheses)
  PLANISH_OPERATOR(+, "add")
  PLANISH_OPERATOR(-, "subtract")
  PLANISH_OPERATOR(*, "multiply")
  PLANISH_OPERATOR(/, "divide")
  PLANISH_OPERATOR(%, "remainder")
  PLANISH_OPERATOR(&, "bitwise_and")
  PLANISH_OPERATOR(|, "bitwise_or")
  PLANISH_OPERATOR(^, "bitwise_xor")
  PLANISH_OPERATOR(<<, "left_shift")
  PLANISH_OPERATOR(>>, "right_shift")
  PLANISH_OPERATOR(==, "equal")
  PLANISH_OPERATOR(!=, "not_equal")
  PLANISH_OPERATOR(<, "less")
  PLANISH_OPERATOR(<=, "less_equal")
  PLANISH_OPERATOR(>, "greater")
  PLANISH_OPERATOR(>=, "greater_equal")
#undef PLANISH_OPERATOR
  friend Array operator-(const Array& a) { return elementwise("negative", {a}); }
  friend Array operator~(const Array& a) { return elementwise("invert", {a}); }
  friend Array operator!(const Array& a) { return elementwise("logical_not", {a}); }

 private:
  friend class Recorder;
  Array() = default;
  static Array weak(double number);
  static Array weak(bool truth);

  uint64_t recording_ = 0;
  void* value_ = nullptr;
  bool isWeak_ = false;
};

// Whether this thread is recording a function.
PLANISH_EXPORT bool isRecording();

}  // namespace planish
