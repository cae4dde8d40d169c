// What a recorded function can do with its arrays. Names, broadcasting and result types are NumPy's, and
// those of neural networks PyTorch's. Axes may count from the end.
#pragma once

#include <map>

#include "planish/array.h"

namespace planish {

// Nothing stands for all axes.
using Axes = std::optional<std::vector<int64_t>>;
// One number for each spatial axis, or a single one for all.
using PerAxis = std::vector<int64_t>;

// ---- By a name that is known only at run time

using Attribute = std::variant<int64_t, double, std::string, std::vector<int64_t>, std::vector<double>>;
// Any supported ONNX operator, such as "Conv", in its newest version. An input may be omitted.
PLANISH_EXPORT Arrays onnxOperator(std::string_view name, const std::vector<std::optional<Array>>& inputs,
                                   const std::map<std::string, Attribute>& attributes = {}, int outputs = 1);
// The names that `elementwise` takes, with the number of operands of each.
PLANISH_EXPORT std::map<std::string, int> elementwiseOperations();

// ---- Element by element

#define PLANISH_UNARY(function, name) \
  inline Array function(const Array& x) { return elementwise(name, {x}); }
#define PLANISH_BINARY(function, name) \
  inline Array function(const Array& a, const Array& b) { return elementwise(name, {a, b}); }
PLANISH_UNARY(abs, "abs")
PLANISH_UNARY(sign, "sign")
PLANISH_UNARY(square, "square")
PLANISH_UNARY(floor, "floor")
PLANISH_UNARY(ceil, "ceil")
PLANISH_UNARY(trunc, "trunc")
PLANISH_UNARY(round, "round")
PLANISH_UNARY(sqrt, "sqrt")
PLANISH_UNARY(rsqrt, "rsqrt")
PLANISH_UNARY(reciprocal, "reciprocal")
PLANISH_UNARY(exp, "exp")
PLANISH_UNARY(exp2, "exp2")
PLANISH_UNARY(expm1, "expm1")
PLANISH_UNARY(log, "log")
PLANISH_UNARY(log2, "log2")
PLANISH_UNARY(log10, "log10")
PLANISH_UNARY(log1p, "log1p")
PLANISH_UNARY(sin, "sin")
PLANISH_UNARY(cos, "cos")
PLANISH_UNARY(tan, "tan")
PLANISH_UNARY(arcsin, "arcsin")
PLANISH_UNARY(arccos, "arccos")
PLANISH_UNARY(arctan, "arctan")
PLANISH_UNARY(sinh, "sinh")
PLANISH_UNARY(cosh, "cosh")
PLANISH_UNARY(tanh, "tanh")
PLANISH_UNARY(arcsinh, "arcsinh")
PLANISH_UNARY(arccosh, "arccosh")
PLANISH_UNARY(arctanh, "arctanh")
PLANISH_UNARY(erf, "erf")
PLANISH_UNARY(relu, "relu")
PLANISH_UNARY(elu, "elu")
PLANISH_UNARY(gelu, "gelu")
PLANISH_UNARY(geluTanh, "gelu_tanh")
PLANISH_UNARY(sigmoid, "sigmoid")
PLANISH_UNARY(silu, "silu")
PLANISH_UNARY(softplus, "softplus")
PLANISH_UNARY(mish, "mish")
PLANISH_UNARY(hardswish, "hardswish")
PLANISH_BINARY(power, "power")
PLANISH_BINARY(floorDivide, "floor_divide")
PLANISH_BINARY(minimum, "minimum")
PLANISH_BINARY(maximum, "maximum")
PLANISH_BINARY(arctan2, "arctan2")
PLANISH_BINARY(logaddexp, "logaddexp")
#undef PLANISH_UNARY
#undef PLANISH_BINARY

PLANISH_EXPORT Array astype(const Array& x, DType dtype);
PLANISH_EXPORT Array where(const Array& condition, const Array& a, const Array& b);
inline Array clip(const Array& x, const Array& low, const Array& high) {
  return minimum(maximum(x, low), high);
}
inline Array leakyRelu(const Array& x, const Array& slope) { return where(x > 0, x, x * slope); }

// ---- Reductions and running totals

// "sum", "prod", "min", "max", "mean", "any", "all" or "logsumexp".
PLANISH_EXPORT Array reduce(std::string_view name, const Array& x, const Axes& axes = {},
                            bool keepAxes = false);
PLANISH_EXPORT std::vector<std::string> reductions();
#define PLANISH_REDUCTION(name)                                                     \
  inline Array name(const Array& x, const Axes& axes = {}, bool keepAxes = false) { \
    return reduce(#name, x, axes, keepAxes);                                        \
  }
PLANISH_REDUCTION(sum)
PLANISH_REDUCTION(prod)
PLANISH_REDUCTION(min)
PLANISH_REDUCTION(max)
PLANISH_REDUCTION(mean)
PLANISH_REDUCTION(any)
PLANISH_REDUCTION(all)
PLANISH_REDUCTION(logsumexp)
#undef PLANISH_REDUCTION
PLANISH_EXPORT Array variance(const Array& x, const Axes& axes = {}, bool keepAxes = false, int64_t ddof = 0);
// Without an axis, these take the elements in row-major order.
PLANISH_EXPORT Array argmin(const Array& x, std::optional<int64_t> axis = {}, bool keepAxes = false);
PLANISH_EXPORT Array argmax(const Array& x, std::optional<int64_t> axis = {}, bool keepAxes = false);
PLANISH_EXPORT Array cumsum(const Array& x, std::optional<int64_t> axis = {});
PLANISH_EXPORT Array cumprod(const Array& x, std::optional<int64_t> axis = {});
// Stable, with NaN as the largest.
PLANISH_EXPORT Array sort(const Array& x, int64_t axis = -1, bool descending = false);
PLANISH_EXPORT Array argsort(const Array& x, int64_t axis = -1, bool descending = false);
// The largest elements, and their positions.
PLANISH_EXPORT Arrays topK(const Array& x, const Size& count, int64_t axis = -1);

// ---- Products

PLANISH_EXPORT Array matmul(const Array& a, const Array& b);
// Multiplies the cheapest pair first.
PLANISH_EXPORT Array einsum(const std::string& equation, const Arrays& operands);

// ---- Making and moving elements

PLANISH_EXPORT Array full(const Extents& shape, const Array& value, std::optional<DType> dtype = {});
// The int64 numbers from `start` up to, and without, `stop`.
PLANISH_EXPORT Array arange(const Size& start, const Size& stop, int64_t step = 1);
// One size may be -1, for whatever is left.
PLANISH_EXPORT Array reshape(const Array& x, const Extents& shape);
PLANISH_EXPORT Array transpose(const Array& x, const Axes& order = {});
PLANISH_EXPORT Array moveaxis(const Array& x, int64_t from, int64_t to);
PLANISH_EXPORT Array swapaxes(const Array& x, int64_t a, int64_t b);
PLANISH_EXPORT Array expandDims(const Array& x, const std::vector<int64_t>& axes);
PLANISH_EXPORT Array squeeze(const Array& x, const Axes& axes = {});
PLANISH_EXPORT Array broadcastTo(const Array& x, const Extents& shape);
PLANISH_EXPORT Array flip(const Array& x, const Axes& axes = {});
PLANISH_EXPORT Array tile(const Array& x, const Extents& repeats);
PLANISH_EXPORT Array concatenate(const Arrays& parts, int64_t axis = 0);
PLANISH_EXPORT Array stack(const Arrays& parts, int64_t axis = 0);
// Into this many equal parts.
PLANISH_EXPORT Arrays split(const Array& x, int64_t parts, int64_t axis = 0);
// The mode is "constant", "edge", "reflect" or "wrap".
PLANISH_EXPORT Array pad(const Array& x, const Extents& before, const Extents& after,
                         const std::string& mode = "constant", const Array& value = 0);
// Zeros above, or below, this diagonal of the last two axes.
PLANISH_EXPORT Array tril(const Array& x, int64_t diagonal = 0);
PLANISH_EXPORT Array triu(const Array& x, int64_t diagonal = 0);

// ---- Indexing. A negative index counts from the end, and one out of range is an error.

struct Slice {
  std::optional<Size> start;
  std::optional<Size> stop;
  int64_t step = 1;
};
struct NewAxis {};
struct Ellipsis {};
// An array of integers gathers, and one of bools selects.
using Index = std::variant<Slice, NewAxis, Ellipsis, Array>;

// NumPy's `x[indices]`.
PLANISH_EXPORT Array subscript(const Array& x, const std::vector<Index>& indices);
// A copy of `x` after `x[indices] = updates`. With "add", "multiply", "minimum" or "maximum" in place of
// "set", the updates are combined with what is there, those of a repeated index too.
PLANISH_EXPORT Array scatter(const Array& x, const std::vector<Index>& indices, const Array& updates,
                             std::string_view mode = "set");
PLANISH_EXPORT Array take(const Array& x, const Array& indices, std::optional<int64_t> axis = {});
PLANISH_EXPORT Array takeAlongAxis(const Array& x, const Array& indices, int64_t axis);
// Float32, with a last axis that is 1 at the index.
PLANISH_EXPORT Array oneHot(const Array& indices, const Size& classes);

// ---- Neural networks. Images are [batch, channels, one to three spatial axes].

struct Windows {
  PerAxis stride{1};
  // Also takes all amounts before, then all after.
  PerAxis padding{0};
  PerAxis dilation{1};
};
// The filter is [outputs, channels / groups, window...].
PLANISH_EXPORT Array conv(const Array& x, const Array& filter, const std::optional<Array>& bias = {},
                          const Windows& windows = {}, int64_t groups = 1);
// The filter is [channels, outputs / groups, window...].
PLANISH_EXPORT Array convTranspose(const Array& x, const Array& filter, const std::optional<Array>& bias = {},
                                   const Windows& windows = {}, int64_t groups = 1);
PLANISH_EXPORT Array maxPool(const Array& x, const PerAxis& window, const Windows& windows);
// The padding counts as zeros.
PLANISH_EXPORT Array avgPool(const Array& x, const PerAxis& window, const Windows& windows);

PLANISH_EXPORT Array softmax(const Array& x, int64_t axis = -1);
PLANISH_EXPORT Array logSoftmax(const Array& x, int64_t axis = -1);
// The mean over all labels. The logits are [batch, classes, ...].
PLANISH_EXPORT Array crossEntropy(const Array& logits, const Array& labels);

// Over the weight's axes, which are the last of `x`, or else over the last alone.
PLANISH_EXPORT Array layerNorm(const Array& x, const std::optional<Array>& weight = {},
                               const std::optional<Array>& bias = {}, double epsilon = 1e-5);
PLANISH_EXPORT Array rmsNorm(const Array& x, const std::optional<Array>& weight = {}, double epsilon = 1e-6);
PLANISH_EXPORT Array groupNorm(const Array& x, int64_t groups, const Array& weight, const Array& bias,
                               double epsilon = 1e-5);
PLANISH_EXPORT Array batchNorm(const Array& x, const Array& mean, const Array& variance, const Array& weight,
                               const Array& bias, double epsilon = 1e-5);
// Uses the batch's own statistics. Returns the result, and the running mean and unbiased variance after they
// have moved towards those by `momentum`.
PLANISH_EXPORT Arrays batchNormTraining(const Array& x, const Array& mean, const Array& variance,
                                        const Array& weight, const Array& bias, double momentum = 0.1,
                                        double epsilon = 1e-5);

// Each is [..., heads, tokens, size], and keys may have fewer heads. A mask of bools says which keys a query
// may see, and one of floats is added to the scores.
PLANISH_EXPORT Array attention(const Array& query, const Array& key, const Array& value,
                               const std::optional<Array>& mask = {}, bool isCausal = false,
                               std::optional<double> scale = {});

}  // namespace planish
