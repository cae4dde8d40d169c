// What Sizes and Arrays know of themselves, and how numbers and tensors become them.
#include "compiler/recording/recorder.h"
#include "ir/tape.h"

namespace planish {

Size::Size(const Array& scalar) : Size(0) {
  Recorder& recorder = Recorder::begin("size");
  if (scalar.rank() != 0 || !isInteger(scalar.dtype()))
    fail("a size must be an integer scalar, not ", scalar.typeText());
  *this = recorder.size(readNumbers(recorder(scalar))[0]);
}

std::optional<int64_t> Size::fixed() const {
  return recording_ == 0 ? number_ : Recorder::current()(*this).asConstant();
}

int64_t Size::value() const {
  return recording_ == 0 ? number_ : Recorder::current().decide(Recorder::current()(*this));
}

std::string Size::text() const {
  return recording_ == 0 ? std::to_string(number_)
                         : Recorder::current().graph().describe(Recorder::current()(*this));
}

Size Size::combine(char operation, const Size& a, const Size& b) {
  Recorder& recorder = Recorder::begin("size");
  const ir::Expr x = recorder(a);
  const ir::Expr y = recorder(b);
  switch (operation) {
    case '+': return recorder.size(x + y);
    case '-': return recorder.size(x - y);
    case '*': return recorder.size(x * y);
    case '=': return recorder.size(isEqual(x, y));
    case '<': return recorder.size(isAtMost(x + 1, y));
    default:
      recorder.graph().requireAtMost(1, y, "a divisor of sizes must be positive");
      return recorder.size(floorDiv(x, y));
  }
}

Array Array::weak(double number) {
  const Recorder& recorder = Recorder::current();
  return recorder.array(ir::full(recorder.graph(), {}, DType::f64, number), true);
}

Array Array::weak(bool truth) {
  const Recorder& recorder = Recorder::current();
  return recorder.array(ir::full(recorder.graph(), {}, DType::boolean, truth), true);
}

Array::Array(const Size& size) {
  const Recorder& recorder = Recorder::current();
  *this = recorder.array(fromElements(recorder.graph(), {}, {recorder(size)}), true);
}

Array::Array(const Tensor& tensor) {
  const Recorder& recorder = Recorder::current();
  const auto copy = std::make_shared<const Tensor>(Tensor::copyOf(tensor.to({}).view()));
  *this = recorder.array(constant(recorder.graph(), tensor.dtype(),
                                  {tensor.shape().begin(), tensor.shape().end()},
                                  {{static_cast<const std::byte*>(copy->data()), copy->bytes()}, copy}));
}

DType Array::dtype() const { return Recorder::current()(*this).dtype(); }

std::optional<DType> Array::parameterType() const {
  const Recorder& recorder = Recorder::current();
  std::optional<DType> widest;
  for (ir::InputOp input : inputsBehind(recorder(*this))) {
    if (!recorder.isNumber(input)) return std::nullopt;
    if (widest != DType::f64) widest = ir::dtypeOf(input);
  }
  return widest;
}

int Array::rank() const { return Recorder::current()(*this).rank(); }

Extents Array::shape() const {
  Extents extents;
  for (int axis = 0; axis < rank(); ++axis) extents.push_back(size(axis));
  return extents;
}

Size Array::size(int64_t axis) const {
  Recorder& recorder = Recorder::current();
  return recorder.size(recorder(*this).size(axis));
}

std::string Array::typeText() const {
  const ir::Value x = Recorder::current()(*this);
  return toText(x.dtype(), " ", x.graph().describe(x.shape()));
}

}  // namespace planish
