#include "compiler/recording/recorder.h"

#include <atomic>

#include "compiler/onnx/single_operator.h"

namespace planish {
namespace {

// Numbers and constants have no other way to find their graph.
thread_local Recorder* innermost = nullptr;
std::atomic<uint64_t> recorderCount = 0;

[[noreturn]] void failAsEscaped(const char* what) {
  fail(what, " is used outside the function that was being recorded when it was made. ",
       "Return it from there, or pass it as an argument");
}

DType typeWith(DTypeKind kind, int bits) {
  for (const DTypeInfo& entry : kDTypes)
    if (entry.kind == kind && entry.bits == bits) return entry.dtype;
  return DType::f64;
}

// Bools, then integers, then floats.
int levelOf(DType dtype) { return isFloat(dtype) ? 2 : isInteger(dtype) ? 1 : 0; }

DType promote(DType a, DType b) {
  if (std::pair(levelOf(a), bitWidth(a)) < std::pair(levelOf(b), bitWidth(b))) std::swap(a, b);
  if (a == b || b == DType::boolean) return a;
  if (isFloat(b)) return bitWidth(a) > bitWidth(b) ? a : DType::f32;
  if (isFloat(a)) return bitWidth(a) > bitWidth(b) ? a : realType(b);
  if (isSignedInteger(a) == isSignedInteger(b) || (isSignedInteger(a) && bitWidth(a) > bitWidth(b))) return a;
  return typeWith(DTypeKind::signedInteger, 2 * bitWidth(a));
}

}  // namespace

DType realType(DType dtype) {
  return isFloat(dtype) ? dtype : typeWith(DTypeKind::floating, std::max(16, 2 * bitWidth(dtype)));
}

DType commonType(const Arrays& arrays) {
  std::optional<DType> strong;
  DType weak = DType::boolean;
  for (const Array& array : arrays) {
    if (array.isWeak())
      weak = promote(weak, array.dtype());
    else
      strong = promote(strong.value_or(array.dtype()), array.dtype());
  }
  return strong && levelOf(*strong) >= levelOf(weak) ? *strong : weak;
}

bool isRecording() { return innermost != nullptr; }

Recorder::Recorder(ir::Graph& graph)
    : graph_(graph), id_(++recorderCount), outer_(std::exchange(innermost, this)) {}

Recorder::~Recorder() { innermost = outer_; }

Recorder& Recorder::current() {
  if (innermost == nullptr) fail("operations on arrays work only within a function that `jit` is recording");
  return *innermost;
}

Recorder& Recorder::begin(std::string_view operation) {
  if (innermost == nullptr) fail(operation, " works only within a function that `jit` is recording");
  innermost->graph_.beginNode(std::string(operation));
  return *innermost;
}

ir::Value Recorder::operator()(const Array& array) const {
  if (array.recording_ != id_) failAsEscaped("an array");
  return graph_(mlir::Value::getFromOpaquePointer(array.value_));
}

ir::Values Recorder::operator()(const Arrays& arrays) const {
  ir::Values values;
  for (const Array& array : arrays) values.push_back((*this)(array));
  return values;
}

ir::Expr Recorder::operator()(const Size& size) const {
  if (size.recording_ == 0) return size.number_;
  if (size.recording_ != id_) failAsEscaped("a size");
  return graph_.simplify(sizes_[size.number_]);
}

ir::Shape Recorder::operator()(const Extents& extents) const {
  ir::Shape shape;
  for (const Size& size : extents) shape.push_back((*this)(size));
  return shape;
}

Array Recorder::array(ir::Value value, bool isWeak) const {
  ir::requirePlausibleSize(value);
  Array array;
  array.recording_ = id_;
  array.value_ = value.mlir().getAsOpaquePointer();
  array.isWeak_ = isWeak;
  return array;
}

Array Recorder::argument(ir::Value input, bool isNumber) {
  if (isNumber) numbers_.insert(input.mlir());
  return array(input, isNumber);
}

Arrays Recorder::arrays(const ir::Values& values) const {
  Arrays all;
  for (const ir::Value& value : values) all.push_back(array(value));
  return all;
}

Size Recorder::size(const ir::Expr& size) {
  if (const auto fixed = graph_.simplify(size).asConstant()) return *fixed;
  Size symbolic(sizes_.size());
  symbolic.recording_ = id_;
  sizes_.push_back(size);
  return symbolic;
}

int64_t Recorder::decide(const ir::Expr& size) {
  const auto answer = size.evaluate(graph_.exampleSizes());
  if (!answer) fail("the size ", graph_.describe(size), " is known only when the program runs");
  if (!size.isConstant()) guards_.push_back({size, *answer});
  return *answer;
}

ir::Value Recorder::as(const Array& array, DType dtype) const {
  ir::Value x = (*this)(array);
  if (!array.isWeak() || !isInteger(x.dtype()) || !isInteger(dtype) || dtype == x.dtype())
    return cast(x, dtype);
  const ir::Value fits =
      equal(cast(cast(x, dtype), x.dtype()), x) & (lessEqual(0, x) | isSignedInteger(dtype));
  if (const auto known = ir::knownSplat(fits.mlir()); !known)
    x = x + zeroOrFault(fits, toText("a number is out of range for ", dtype));
  else if (known->integer() == 0)
    graph_.fail("a number is out of range for ", dtype);
  return cast(x, dtype);
}

ir::Values Recorder::promoted(const Arrays& arrays) const {
  const DType dtype = commonType(arrays);
  ir::Values values;
  for (const Array& array : arrays) values.push_back(as(array, dtype));
  return values;
}

std::vector<int64_t> Recorder::axesOf(ir::Value x, const Axes& axes) const {
  std::vector<int64_t> distinct;
  for (const int64_t axis : axes.value_or(importer::countUp(0, x.rank()))) {
    if (llvm::is_contained(distinct, x.axis(axis))) graph_.fail("axis ", axis, " is named twice");
    distinct.push_back(x.axis(axis));
  }
  return distinct;
}

ir::Value Recorder::onnx(std::string_view name, const ir::Values& inputs,
                         const std::map<std::string, Attribute>& attributes) const {
  return importer::recordOperator(graph_, name, inputs, attributes, 1)[0];
}

}  // namespace planish
