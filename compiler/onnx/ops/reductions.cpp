// Reductions, the positions of extremes, and the softmax family.
#include <cmath>

#include "compiler/onnx/operators.h"

namespace planish::importer {
namespace {

// Each keeps its axes.
using Reducer = Value (*)(Value, const Integers&);

Value sumOf(Value x, const Integers& axes) { return reduce(Reduction::sum, x, axes, true); }
Value productOf(Value x, const Integers& axes) { return reduce(Reduction::product, x, axes, true); }
Value maximumOf(Value x, const Integers& axes) { return reduce(Reduction::maximum, x, axes, true); }
Value minimumOf(Value x, const Integers& axes) { return reduce(Reduction::minimum, x, axes, true); }
Value meanOf(Value x, const Integers& axes) { return mean(x, axes, true); }

// What functions of real numbers work in.
Value asReal(Value x) { return isFloat(x.dtype()) ? widened(x) : cast(x, DType::f64); }

Value sumOfSquares(Value x, const Integers& axes) { return sumOf(widened(x) * widened(x), axes); }
Value normL1(Value x, const Integers& axes) { return sumOf(abs(x), axes); }
Value normL2(Value x, const Integers& axes) { return sqrt(sumOfSquares(asReal(x), axes)); }
Value logSum(Value x, const Integers& axes) { return log(sumOf(asReal(x), axes)); }

Value logSumExp(Value x, const Integers& axes) {
  x = asReal(x);
  const Value largest = maximumOf(x, axes);
  const Value shift = where(equal(abs(largest), INFINITY), 0, largest);
  return log(sumOf(exp(x - shift), axes)) + shift;
}

Value withoutAxes(const Node& node, Value reduced, const Integers& axes) {
  std::set<int64_t> distinct;
  for (const int64_t axis : axes) distinct.insert(reduced.axis(axis));
  return node.flag("keepdims", true) ? reduced : squeeze(reduced, {distinct.begin(), distinct.end()});
}

template <Reducer Function>
Results reduction(const Node& node) {
  const Value x = node.input(0);
  Integers axes = node.axes(1).value_or(Integers());
  if (axes.empty() && !node.flag("noop_with_empty_axes")) axes = countUp(0, x.rank());
  return withoutAxes(node, cast(Function(x, axes), x.dtype()), axes);
}

// NaN counts as the extreme, as in NumPy.
Value positionOfExtreme(Value x, Reducer extreme, int64_t axis, bool last) {
  const Value found = equal(x, extreme(x, {axis})) | isNan(x);
  // Twice as many of these fit in a vector. A recording that grows past them is made again.
  const bool isShort = x.size(axis).evaluate(x.graph().exampleSizes()).value_or(kMaxSize) <= INT32_MAX;
  if (isShort)
    x.graph().requireAtMost(x.size(axis), INT32_MAX, "the axis is longer than it was recorded for");
  const Value positions = x.graph().create<IotaOp>(x.shape(), isShort ? DType::i32 : DType::i64,
                                                   Shape{Expr::index(x.axis(axis))});
  return cast(last ? maximumOf(where(found, positions, 0), {axis})
                   : minimumOf(where(found, positions, isShort ? INT32_MAX : kMaxSize), {axis}),
              DType::i64);
}

template <Reducer Extreme>
Results argExtreme(const Node& node) {
  const Value x = node.input(0);
  const int axis = x.axis(node.integer("axis", 0));
  Shape others = x.shape();
  others[axis] = 1;
  node.graph().requireAtMost(min(product(others), 1), x.size(axis), "an empty axis has no extreme");
  return withoutAxes(node, positionOfExtreme(x, Extreme, axis, node.flag("select_last_index")), {axis});
}

template <Reduction Kind>
Results cumulative(const Node& node) {
  const int64_t axis = node.numberInput(1).integer();
  const auto directed = [&](Value x) {
    return node.flag("reverse") ? slice(x, -1, x.size(-1) - 1, x.size(-1), -1) : x;
  };
  Value rows = directed(moveAxis(node.input(0), axis, -1));
  if (node.flag("exclusive")) {
    Shape before(rows.rank());
    Shape after(rows.rank());
    before.back() = 1;
    after.back() = -1;
    rows = pad(rows, before, after, identityOf(Kind, rows.dtype()));
  }
  return moveAxis(directed(scan(Kind, rows, -1)), -1, axis);
}

Results importLogCumSumExp(const Node& node) {
  const Value x = node.input(0, 1);
  return cast(scan(Reduction::sum, asReal(x), node.integer("axis", 0), true), x.dtype());
}

// Counts each n-gram of the pool in each row, by comparing it with every place.
Results importTfIdf(const Node& node) {
  Graph& graph = node.graph();
  const Value x = cast(node.input(0, 1, 2), DType::i64);
  const Value pool = node.integerTensor("pool_int64s");
  const Integers starts = node.integers("ngram_counts");
  const Integers places = node.integers("ngram_indexes");
  Values counts;
  for (int64_t n = 1; n <= std::ssize(starts); ++n) {
    const Expr end = n < std::ssize(starts) ? starts[n] : pool.size(0);
    graph.requireAtMost(max(-starts[n - 1], max(starts[n - 1] - end, end - pool.size(0))), 0,
                        "attribute 'ngram_counts' does not fit the pool");
    const Value grams =
        reshape(slice(pool, 0, starts[n - 1], end - starts[n - 1]), {floorDiv(end - starts[n - 1], n), n});
    Shape shape(x.shape().begin(), x.shape().end() - 1);
    const Expr gaps = n == 1 ? 1 : max(node.integer("max_skip_count"), 0) + 1;
    shape.insert(shape.end(), {grams.size(0), gaps, x.size(-1), n});
    const Value read = iota(
        graph, shape, [](const Coordinates& at) { return at.end()[-2] + at.back() * (at.end()[-3] + 1); });
    const Value fits = less(read, scalarOf(graph, x.size(-1)));
    const auto row = [&](Coordinates at) { return Coordinates(at.begin(), at.begin() + x.rank()); };
    const Value same =
        fits & equal(gather(x, shape, row, {where(fits, read, 0)}, {x.rank() - 1}), unsqueeze(grams, {1, 2}));
    const bool isWanted = n >= node.integer("min_gram_length") && n <= node.integer("max_gram_length");
    counts.push_back(reduce(Reduction::sum,
                            cast(reduce(Reduction::minimum, same, {-1}) & isWanted, DType::f32), {-2, -1}));
  }
  if (counts.empty() || places.empty()) node.fail("the pool is empty");
  if (std::ranges::min(places) < 0) node.fail("attribute 'ngram_indexes' cannot hold a negative number");
  Shape shape = x.shape();
  shape.back() = std::min(std::ranges::max(places), kMaxSize) + 1;
  const Value totals = scatter(full(graph, shape, DType::f32, 0), -1, node.integerTensor("ngram_indexes"),
                               concat(counts, -1), Reduction::sum);
  const std::string_view mode = node.choice("mode", {"TF", "IDF", "TFIDF"});
  const Value frequencies = mode == "IDF" ? minimum(totals, 1) : totals;
  return mode != "TF" && node.has("weights") ? frequencies * node.realTensor("weights") : frequencies;
}

// Turns elements of `x` into their log-softmax. Each pass spells its difference in its own way, since one
// that they shared would be stored.
using Normalizer = std::function<Value(Value)>;
Normalizer logNormalizer(Value x, int64_t axis) {
  x = widened(x);
  const Value largest = maximumOf(x, {axis});
  const Value shifted = x - largest;
  // Leaving the largest element's 1 out of the sum keeps the digits of a probability that is nearly 1.
  const Value ties = sumOf(cast(equal(x, largest), x.dtype()), {axis}) - 1;
  const Value rest = log1p(sumOf(where(lessEqual(largest, x), shifted * 0, exp(shifted)), {axis}) + ties);
  return [=](Value some) { return 0 - (largest - widened(some) + rest); };
}

Value logSoftmax(Value x, int64_t axis) { return cast(logNormalizer(x, axis)(x), x.dtype()); }

Value hardmax(Value x, int64_t axis) {
  return cast(equal(positionsAlong(x, axis), positionOfExtreme(x, maximumOf, axis, false)), x.dtype());
}

// Before opset 13 a row is all the axes from `axis` on.
template <Value (*Function)(Value, int64_t)>
Results alongRows(const Node& node) {
  const Value x = node.input(0);
  const int axis = x.axis(node.integer("axis", node.opset() < 13 ? 1 : -1));
  if (node.opset() >= 13 || axis == x.rank() - 1) return Function(x, axis);
  return reshape(Function(flatten(x, axis), 1), x.shape());
}

// `scores` is [N, C, ...] and holds logarithms of probabilities.
Value negativeLogLikelihood(const Node& node, Value scores, const Normalizer& normalize = ir::widened) {
  Value labels = unsqueeze(node.input(1, scores.rank() - 1, scores.rank() - 1), {1});
  for (int axis = 0; axis < scores.rank(); ++axis)
    if (axis != 1)
      node.graph().requireEqual(labels.size(axis), scores.size(axis), "the labels do not fit the scores");
  const Value counted = node.has("ignore_index")
                            ? ~equal(cast(labels, DType::i64), node.integer("ignore_index"))
                            : full(node.graph(), labels.shape(), DType::boolean, 1);
  labels = where(counted, labels, 0);
  const Value picked =
      normalize(gather(scores, labels.shape(), [](const Coordinates& at) { return at; }, {labels}, {1}));
  const Value weights =
      where(counted,
            node.optionalInput(2) ? widened(take(node.input(2, 1, 1), labels, 0)) : fullLike(picked, 1), 0);
  Value loss = squeeze(where(counted, -picked * weights, 0), {1});
  const std::string_view mode = node.choice("reduction", {"mean", "sum", "none"});
  const auto total = [](Value x) { return reduce(Reduction::sum, x, countUp(0, x.rank())); };
  if (mode != "none") loss = mode == "sum" ? total(loss) : total(loss) / total(weights);
  return cast(loss, scores.dtype());
}

Results importCrossEntropy(const Node& node) {
  const Value scores = node.input(0, 2);
  const Normalizer normalize = logNormalizer(scores, 1);
  return {negativeLogLikelihood(node, scores, normalize), cast(normalize(scores), scores.dtype())};
}

}  // namespace

Operators reductionOperators() {
  constexpr std::string_view kReduce = "axes keepdims noop_with_empty_axes";
  return {
      {"ArgMax", 1, 1, "axis keepdims select_last_index", argExtreme<maximumOf>},
      {"ArgMin", 1, 1, "axis keepdims select_last_index", argExtreme<minimumOf>},
      {"CumProd", 26, 2, "exclusive reverse", cumulative<Reduction::product>},
      {"CumSum", 11, 2, "exclusive reverse", cumulative<Reduction::sum>},
      {"Hardmax", 1, 1, "axis", alongRows<hardmax>},
      {"LogCumSumExp", 29, 1, "axis", importLogCumSumExp},
      {"LogSoftmax", 1, 1, "axis", alongRows<logSoftmax>},
      {"NegativeLogLikelihoodLoss", 12, 3, "ignore_index reduction",
       [](const Node& node) -> Results { return negativeLogLikelihood(node, node.input(0, 2)); }},
      {"ReduceL1", 1, 2, kReduce, reduction<normL1>},
      {"ReduceL2", 1, 2, kReduce, reduction<normL2>},
      {"ReduceLogSum", 1, 2, kReduce, reduction<logSum>},
      {"ReduceLogSumExp", 1, 2, kReduce, reduction<logSumExp>},
      {"ReduceMax", 1, 2, kReduce, reduction<maximumOf>},
      {"ReduceMean", 1, 2, kReduce, reduction<meanOf>},
      {"ReduceMin", 1, 2, kReduce, reduction<minimumOf>},
      {"ReduceProd", 1, 2, kReduce, reduction<productOf>},
      {"ReduceSum", 1, 2, kReduce, reduction<sumOf>},
      {"ReduceSumSquare", 1, 2, kReduce, reduction<sumOfSquares>},
      {"Softmax", 1, 1, "axis", alongRows<softmax>},
      {"SoftmaxCrossEntropyLoss", 12, 3, "ignore_index reduction", importCrossEntropy},
      {"TfIdfVectorizer", 9, 1,
       "max_gram_length max_skip_count min_gram_length mode ngram_counts ngram_indexes pool_int64s weights",
       importTfIdf, "Not for strings. Time grows with the pool's size"},
  };
}

}  // namespace planish::importer
