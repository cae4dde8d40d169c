// Reductions, running totals, sorting and products.
#include "compiler/recording/recorder.h"
#include "planish/text.h"

namespace planish {
namespace {

using ir::Reduction;
using ir::Value;
using Integers = std::vector<int64_t>;

// Sums of integers do not wrap around before 64 bits.
Value summable(Value x) {
  const bool isUnsigned = info(x.dtype()).kind == DTypeKind::unsignedInteger;
  return isFloat(x.dtype()) ? x : cast(x, isUnsigned ? DType::u64 : DType::i64);
}

Value averageable(Value x) { return isFloat(x.dtype()) ? x : cast(x, DType::f64); }

template <Reduction Kind>
Value extreme(Value x, const Integers& axes) {
  for (const int64_t axis : axes)
    x.graph().requireAtMost(1, x.size(axis), toText("axis ", axis, " is empty, and so has no extreme"));
  return ir::reduce(Kind, x, axes, true);
}

// Each keeps its axes.
const std::map<std::string_view, Value (*)(Value, const Integers&)>& reducers() {
  static const std::map<std::string_view, Value (*)(Value, const Integers&)> table{
      {"all",
       [](Value x, const Integers& axes) {
         return ir::reduce(Reduction::minimum, cast(x, DType::boolean), axes, true);
       }},
      {"any",
       [](Value x, const Integers& axes) {
         return ir::reduce(Reduction::maximum, cast(x, DType::boolean), axes, true);
       }},
      {"logsumexp",
       [](Value x, const Integers& axes) {
         return Recorder::current().onnx("ReduceLogSumExp", {averageable(x)},
                                         {{"axes", axes}, {"noop_with_empty_axes", 1}});
       }},
      {"max", extreme<Reduction::maximum>},
      {"mean", [](Value x, const Integers& axes) { return ir::mean(averageable(x), axes, true); }},
      {"min", extreme<Reduction::minimum>},
      {"prod",
       [](Value x, const Integers& axes) { return ir::reduce(Reduction::product, summable(x), axes, true); }},
      {"sum",
       [](Value x, const Integers& axes) { return ir::reduce(Reduction::sum, summable(x), axes, true); }},
  };
  return table;
}

Value flatUnless(std::optional<int64_t> axis, Value x) {
  return axis ? x : ir::reshape(x, {product(x.shape())});
}

Array positionOf(const char* name, const char* onnxName, const Array& array, std::optional<int64_t> axis,
                 bool keepAxes) {
  const Recorder& recorder = Recorder::begin(name);
  const Value x = recorder(array);
  const Value position = recorder.onnx(onnxName, {flatUnless(axis, x)},
                                       {{"axis", axis.value_or(0)}, {"keepdims", int64_t{keepAxes}}});
  return recorder.array(keepAxes && !axis ? ir::reshape(position, ir::Shape(x.rank(), 1)) : position);
}

Array runningTotal(const char* name, Reduction reduction, const Array& x, std::optional<int64_t> axis) {
  const Recorder& recorder = Recorder::begin(name);
  return recorder.array(scan(reduction, flatUnless(axis, summable(recorder(x))), axis.value_or(0)));
}

}  // namespace

std::vector<std::string> reductions() {
  const auto names = llvm::make_first_range(reducers());
  return {names.begin(), names.end()};
}

Array reduce(std::string_view name, const Array& x, const Axes& axes, bool keepAxes) {
  const auto found = reducers().find(name);
  if (found == reducers().end())
    fail("there is no reduction '", name, "'. These exist: ", joined(reductions()));
  const Recorder& recorder = Recorder::begin(name);
  const Integers reduced = recorder.axesOf(recorder(x), axes);
  const Value y = found->second(recorder(x), reduced);
  return recorder.array(keepAxes ? y : ir::squeeze(y, reduced));
}

Array variance(const Array& x, const Axes& axes, bool keepAxes, int64_t ddof) {
  const Recorder& recorder = Recorder::begin("variance");
  const Value given = averageable(recorder(x));
  const Integers reduced = recorder.axesOf(given, axes);
  const Value deviation = widened(given) - ir::mean(widened(given), reduced, true);
  ir::Expr count = 1;
  for (const int64_t axis : reduced) count = count * given.size(axis);
  const Value divisor =
      cast(fromElements(recorder.graph(), {}, {ir::max(count - ddof, 0)}), deviation.dtype());
  return recorder.array(
      cast(ir::reduce(Reduction::sum, deviation * deviation, reduced, keepAxes) / divisor, given.dtype()));
}

Array argmin(const Array& x, std::optional<int64_t> axis, bool keepAxes) {
  return positionOf("argmin", "ArgMin", x, axis, keepAxes);
}

Array argmax(const Array& x, std::optional<int64_t> axis, bool keepAxes) {
  return positionOf("argmax", "ArgMax", x, axis, keepAxes);
}

Array cumsum(const Array& x, std::optional<int64_t> axis) {
  return runningTotal("cumsum", Reduction::sum, x, axis);
}

Array cumprod(const Array& x, std::optional<int64_t> axis) {
  return runningTotal("cumprod", Reduction::product, x, axis);
}

Array argsort(const Array& x, int64_t axis, bool descending) {
  const Recorder& recorder = Recorder::begin("sort");
  return recorder.array(ir::argsort(recorder(x), axis, recorder(x).size(axis), descending));
}

Array sort(const Array& x, int64_t axis, bool descending) {
  return takeAlongAxis(x, argsort(x, axis, descending), axis);
}

Arrays topK(const Array& x, const Size& count, int64_t axis) {
  const Recorder& recorder = Recorder::begin("top_k");
  recorder.graph().requireAtMost(0, recorder(count), "the count cannot be negative");
  const Array positions = recorder.array(ir::argsort(recorder(x), axis, recorder(count), true));
  return {takeAlongAxis(x, positions, axis), positions};
}

Array matmul(const Array& a, const Array& b) {
  const Recorder& recorder = Recorder::begin("matmul");
  const ir::Values operands = recorder.promoted({a, b});
  return recorder.array(ir::matmul(operands[0], operands[1]));
}

Array einsum(const std::string& equation, const Arrays& operands) {
  const Recorder& recorder = Recorder::begin("einsum '" + equation + "'");
  return recorder.array(recorder.onnx("Einsum", recorder.promoted(operands), {{"equation", equation}}));
}

}  // namespace planish
