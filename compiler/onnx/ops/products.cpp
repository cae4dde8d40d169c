// Matrix products and Einsum.
#include <llvm/ADT/StringExtras.h>

#include <cmath>

#include "compiler/onnx/operators.h"

namespace planish::importer {
namespace {

Results importGemm(const Node& node) {
  const auto operand = [&](Value x, const char* transposed) {
    return node.integer(transposed, 0) != 0 && x.rank() > 1 ? moveAxis(x, -1, -2) : x;
  };
  const Value a = node.opset() < 29 ? node.input(0, 2, 2) : node.input(0, 1);
  Value y = matmul(operand(a, "transA"), operand(node.input(1, 2, 2), "transB"));
  const DType dtype = y.dtype();
  const double alpha = node.real("alpha", 1);
  const double beta = node.real("beta", 1);
  const bool exact = alpha == std::trunc(alpha) && beta == std::trunc(beta);
  const auto scaled = [&](Value x, double factor) {
    if (!exact) x = isFloat(dtype) ? widened(x) : cast(x, DType::f64);
    return factor == 1 ? x : x * factor;
  };
  y = scaled(y, alpha);
  if (const Value c = node.optionalInput(2); c && beta != 0) y = y + broadcastTo(scaled(c, beta), y.shape());
  return cast(y, dtype);
}

// An operand of Einsum, with a letter for each axis. The axes of "..." get the characters 1, 2, ... from the
// right.
struct Labelled {
  Value value;
  std::string labels;

  bool has(char label) const { return llvm::is_contained(labels, label); }
  Expr size(char label) const { return value.size(static_cast<int64_t>(labels.find(label))); }
  Shape sizes(const std::string& wanted) const {
    Shape shape;
    for (const char label : wanted) shape.push_back(size(label));
    return shape;
  }
  Value ordered(const std::string& order) const {
    std::vector<int> permutation;
    for (const char label : order) permutation.push_back(static_cast<int>(labels.find(label)));
    return transpose(value, permutation);
  }
};

std::string expandedLabels(const Node& node, llvm::StringRef term, int ellipsisRank) {
  const auto [head, tail] = term.split("...");
  if (!llvm::all_of(head, llvm::isAlpha) || !llvm::all_of(tail, llvm::isAlpha) || ellipsisRank >= 'A')
    node.fail("cannot read '", term.str(), "' in its equation");
  std::string labels = head.str();
  if (term.contains("..."))
    for (int i = ellipsisRank; i > 0; --i) labels += static_cast<char>(i);
  return labels + tail.str();
}

// Takes the diagonal where a label repeats.
Labelled withDistinctLabels(Value x, const std::string& labels) {
  const Labelled given{x, labels};
  std::string distinct;
  for (const auto [axis, label] : llvm::enumerate(labels)) {
    if (!llvm::is_contained(distinct, label)) distinct += label;
    x.graph().requireEqual(given.size(label), x.size(axis), toText("the axes named '", label, "' differ"));
  }
  const auto diagonal = [&](const Coordinates& at) {
    Coordinates source;
    for (const char label : labels) source.push_back(at[distinct.find(label)]);
    return source;
  };
  return {view(x, given.sizes(distinct), diagonal), distinct};
}

Labelled summedExcept(const Labelled& x, const std::string& kept) {
  Integers axes;
  std::string labels;
  for (const auto [axis, label] : llvm::enumerate(x.labels)) {
    if (llvm::is_contained(kept, label))
      labels += label;
    else
      axes.push_back(axis);
  }
  return {reduce(Reduction::sum, x.value, axes), labels};
}

Labelled multiplied(Labelled a, Labelled b, const std::string& kept) {
  a = summedExcept(a, kept + b.labels);
  b = summedExcept(b, kept + a.labels);
  std::string batch;
  std::string rows;
  std::string depth;
  std::string columns;
  for (const char label : a.labels)
    (!b.has(label) ? rows : llvm::is_contained(kept, label) ? batch : depth) += label;
  for (const char label : b.labels)
    if (!a.has(label)) columns += label;
  const Shape summed = broadcastShapes(a.value.graph(), a.sizes(depth), b.sizes(depth));
  // [batch..., free, depth]
  const auto matrices = [&](const Labelled& x, const std::string& free) {
    Shape shape = x.sizes(batch + free);
    llvm::append_range(shape, summed);
    Shape merged = x.sizes(batch);
    merged.insert(merged.end(), {product(x.sizes(free)), product(summed)});
    return reshape(broadcastTo(x.ordered(batch + free + depth), shape), merged);
  };
  const Value y = matmul(matrices(a, rows), moveAxis(matrices(b, columns), -1, -2));
  Shape shape(y.shape().begin(), y.shape().end() - 2);
  llvm::append_range(shape, a.sizes(rows));
  llvm::append_range(shape, b.sizes(columns));
  return {reshape(y, shape), batch + rows + columns};
}

// The two operands whose product takes the fewest multiplications, at the sizes that are expected.
std::pair<size_t, size_t> cheapestPair(const std::vector<Labelled>& operands) {
  const auto expected = [](const Labelled& x, char label) {
    const Expr size = x.size(label);
    return static_cast<double>(size.evaluate(x.value.graph().exampleSizes()).value_or(size.estimate(64)));
  };
  std::tuple<bool, double, size_t, size_t> best{true, INFINITY, 0, 1};
  for (const auto [i, a] : llvm::enumerate(operands)) {
    for (size_t j = i + 1; j < operands.size(); ++j) {
      const Labelled& b = operands[j];
      double cost = 1;
      for (const char label : a.labels) cost *= expected(a, label);
      for (const char label : b.labels) cost *= a.has(label) ? 1 : expected(b, label);
      // An outer product may be cheap, but makes every later step dearer.
      const bool isOuter = llvm::none_of(a.labels, [&](char label) { return b.has(label); });
      best = std::min(best, {isOuter, cost, i, j});
    }
  }
  return {std::get<2>(best), std::get<3>(best)};
}

Results importEinsum(const Node& node) {
  std::string equation = node.text("equation");
  std::erase(equation, ' ');
  const auto [left, right] = llvm::StringRef(equation).split("->");
  llvm::SmallVector<llvm::StringRef> terms;
  left.split(terms, ',');
  if (terms.size() != node.inputs().size())
    node.fail("its equation '", equation, "' does not have one term for each of ", node.inputs().size(),
              " inputs");

  std::vector<Labelled> operands;
  std::map<char, int> uses;
  int ellipsisRank = 0;
  for (const auto [term, x] : llvm::zip(terms, node.inputs())) {
    const int unnamed = x.rank() - static_cast<int>(llvm::count_if(term, llvm::isAlpha));
    const std::string labels = expandedLabels(node, term, unnamed);
    if (std::ssize(labels) != x.rank())
      node.fail("'", term.str(), "' does not fit ", node.graph().describe(x.shape()));
    ellipsisRank = std::max(ellipsisRank, unnamed);
    for (const char label : labels) ++uses[label];
    operands.push_back(withDistinctLabels(x, labels));
  }
  const bool implicit = left.size() == equation.size();
  std::string output = expandedLabels(node, implicit ? "..." : right, ellipsisRank);
  for (const auto [label, count] : uses)
    if (implicit && count == 1 && llvm::isAlpha(label)) output += label;
  for (const char label : output)
    if (!uses.contains(label) || llvm::count(output, label) > 1)
      node.fail("its result cannot be '", right.str(), "'");

  while (operands.size() > 1) {
    const auto [first, second] = cheapestPair(operands);
    std::string kept = output;
    for (const auto [i, other] : llvm::enumerate(operands))
      if (i != first && i != second) kept += other.labels;
    operands[first] = multiplied(operands[first], operands[second], kept);
    operands.erase(operands.begin() + static_cast<ptrdiff_t>(second));
  }
  return summedExcept(operands[0], output).ordered(output);
}

// Each row reads its own matrices, which suits few rows.
Results importGroupedMatMul(const Node& node) {
  const Value x = node.input(0, 2, 2);
  const Value weights =
      node.integer("transB", 0) != 0 ? moveAxis(node.input(1, 3, 3), 1, 2) : node.input(1, 3, 3);
  const Value groups = node.input(2, 2, 2);
  requireShape(x, {groups.size(0), weights.size(1)}, "the input");
  const Value y = reduce(Reduction::sum, unsqueeze(x, {1, 3}) * take(weights, groups, 0), {2});
  return node.optionalInput(3) ? y + take(node.input(3, 2, 2), groups, 0) : y;
}

// Gaussian elimination. Each step clears a column with the row that is largest there.
Results importDet(const Node& node) {
  Graph& graph = node.graph();
  const Value x = cast(node.input(0, 2), DType::f64);
  const Expr size = graph.requireEqual(x.size(-2), x.size(-1), "the matrices are not square");
  const Shape batch(x.shape().begin(), x.shape().end() - 2);
  if (size == 0) return full(graph, batch, node.input(0).dtype(), 1);
  const Values initial{reshape(x, {product(batch), size, size}),
                       full(graph, {product(batch), 1, 1}, x.dtype(), 1)};
  const Values last = loop(graph, size, initial, [&](const Expr& step, const Values& carried) {
    const Value matrix = carried[0];
    const Value rows = positionsAlong(matrix, 1);
    const Value now = scalarOf(graph, step);
    const Value chosen = argsort(where(less(rows, now), -1, abs(slice(matrix, 2, step, 1))), 1, 1, true);
    const Value pivotRow = gather(matrix, {matrix.size(0), 1, size}, std::identity(), {chosen}, {1});
    const Value pivot = slice(pivotRow, 2, step, 1);
    const Value swapped = where(equal(rows, chosen), slice(matrix, 1, step, 1), matrix);
    return Iteration{{swapped - where(equal(pivot, 0), 0, slice(swapped, 2, step, 1) / pivot) * pivotRow,
                      carried[1] * where(equal(chosen, now), pivot, -pivot)}};
  });
  return cast(reshape(last[1], batch), node.input(0).dtype());
}

}  // namespace

Operators productOperators() {
  return {
      {"Det", 11, 1, "", importDet},
      {"Einsum", 12, kVariadic, "equation", importEinsum},
      {"Gemm", 7, 3, "alpha beta transA transB", importGemm},
      {"GroupedMatMul", 29, 4, "transB", importGroupedMatMul,
       "Rows that choose the same group do not share its loads"},
      {"MatMul", 1, 2, "", [](const Node& node) -> Results { return matmul(node.input(0), node.input(1)); }},
  };
}

}  // namespace planish::importer
