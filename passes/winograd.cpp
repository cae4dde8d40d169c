// Winograd's minimal filtering for 3x3 convolutions, in primitives: two sums transform the tiles of the
// image, one batched product multiplies them by the transformed filter, and two sums transform the result
// back.
#include "passes/matching.h"
#include "passes/passes.h"

namespace planish::passes {
namespace {

using ir::Coordinates;
using ir::Expr;
using ir::Shape;
using ir::Value;

// The matrices for tiles of `outputs` results along each axis, row by row.
struct Transform {
  int64_t outputs;
  std::vector<float> image;   // [points, points]
  std::vector<float> filter;  // [points, 3]
  std::vector<float> result;  // [outputs, points]

  int64_t points() const { return outputs + 2; }
};

// Evaluates the filter and the image as polynomials at `finite` and at infinity, and interpolates their
// product.
Transform transformAt(const std::vector<double>& finite) {
  const size_t points = finite.size() + 1;
  Transform transform{static_cast<int64_t>(points) - 2};
  transform.result.resize((points - 2) * points);
  for (size_t point = 0; point < points; ++point) {
    const bool isFinite = point < finite.size();
    const auto power = [&](size_t exponent, size_t highest) {
      return isFinite ? std::pow(finite[point], exponent) : exponent == highest ? 1 : 0;
    };
    // The polynomial that is 0 at all other finite points, and its value at this one.
    std::vector<double> polynomial(points);
    polynomial[0] = 1;
    double value = 1;
    for (const auto [other, root] : llvm::enumerate(finite)) {
      if (other == point) continue;
      for (size_t i = points; i-- > 0;)
        polynomial[i] = (i > 0 ? polynomial[i - 1] : 0) - root * polynomial[i];
      if (isFinite) value *= finite[point] - root;
    }
    llvm::append_range(transform.image, polynomial);
    for (size_t tap = 0; tap < 3; ++tap)
      transform.filter.push_back(static_cast<float>(power(tap, 2) / value));
    for (size_t output = 0; output + 2 < points; ++output)
      transform.result[output * points + point] = static_cast<float>(power(output, points - 3));
  }
  return transform;
}

// In multiplications for each pair of an input and an output channel. Null is the direct convolution.
double costOf(const Transform* transform, const Shape& result, const Shape& filter) {
  // What a processor multiplies in the time that it reads one weight from memory, and that it takes to
  // transform one element of the image or of the result.
  constexpr int64_t kPerWeight = 16;
  constexpr double kPerElement = 80;
  constexpr int64_t kUsualSide = 224;
  const auto tiles = [&](int64_t size) {
    return result[0].estimate(1) * (ceilDiv(result[2], size) * ceilDiv(result[3], size)).estimate(kUsualSide);
  };
  if (!transform) return 9.0 * static_cast<double>(std::max(tiles(1), kPerWeight));
  return static_cast<double>(transform->points() * transform->points() *
                             std::max(tiles(transform->outputs), kPerWeight)) +
         kPerElement * static_cast<double>(tiles(1)) *
             (1 / static_cast<double>(filter[0].constantTerm()) +
              1 / static_cast<double>(filter[1].constantTerm()));
}

// The sum over j of `matrix[row(at), j] * x[source(at, j)]`. Both get `at` with j appended.
Value combined(Value x, Shape shape, const std::vector<float>& matrix, int64_t width, const ir::Formula& row,
               const ir::IndexMap& source) {
  const auto bytes = std::as_bytes(std::span(matrix));
  const Value table = constant(x.graph(), DType::f32, {std::ssize(matrix) / width, width},
                               ir::ConstantData::owning({bytes.begin(), bytes.end()}));
  shape.emplace_back(width);
  const Value factors =
      view(table, shape, [&](const Coordinates& at) { return Coordinates{row(at), at.back()}; });
  return reduce(ir::Reduction::sum, view(x, shape, source) * factors, {-1});
}

ir::Formula axis(size_t position) {
  return [position](const Coordinates& at) { return at[position]; };
}

Value convolve(Value x, Value filter, const Shape& result, const Transform& transform) {
  const int64_t size = transform.outputs;
  const int64_t points = transform.points();
  const Expr& batch = result[0];
  const Expr& inputs = filter.size(1);
  const Expr& outputs = filter.size(0);
  const Expr down = ceilDiv(result[2], size);
  const Expr across = ceilDiv(result[3], size);

  // Channels are the last axis throughout, since vectors run along them.
  Value weights = combined(filter, {points, 3, inputs, outputs}, transform.filter, 3, axis(0),
                           [](const Coordinates& i) { return Coordinates{i[3], i[2], i[4], i[1]}; });
  weights = combined(weights, {points, points, inputs, outputs}, transform.filter, 3, axis(1),
                     [](const Coordinates& i) { return Coordinates{i[0], i[4], i[2], i[3]}; });

  x = pad(x, Shape(4), {0, 0, down * size - result[2], across * size - result[3]});
  x = combined(x, {batch, down, points, x.size(3), inputs}, transform.image, points, axis(2),
               [&](const Coordinates& i) { return Coordinates{i[0], i[4], i[1] * size + i[5], i[3]}; });
  x = combined(x, {batch, down, across, points, points, inputs}, transform.image, points, axis(4),
               [&](const Coordinates& i) { return Coordinates{i[0], i[1], i[3], i[2] * size + i[6], i[5]}; });

  x = contraction(moveAxis(reshape(x, {batch * down * across, points * points, inputs}), 1, 0),
                  reshape(weights, {points * points, inputs, outputs}));

  x = combined(reshape(x, {points, points, batch, down, across, outputs}),
               {batch, down, across, size, points, outputs}, transform.result, points, axis(3),
               [](const Coordinates& i) { return Coordinates{i[6], i[4], i[0], i[1], i[2], i[5]}; });
  x = combined(
      x, {batch, result[2], result[3], outputs}, transform.result, points,
      [&](const Coordinates& i) { return mod(i[2], size); },
      [&](const Coordinates& i) {
        return Coordinates{i[0], floorDiv(i[1], size), floorDiv(i[2], size), mod(i[1], size), i[4], i[3]};
      });
  return moveAxis(x, 3, 1);
}

bool isPlain3x3(ir::ConvolutionOp convolution) {
  const Shape& filter = ir::shapeOf(convolution.getFilter());
  const llvm::SmallVector<int64_t> ones{1, 1};
  return convolution.getFilter().getDefiningOp<ir::ConstantOp>() && ir::dtypeOf(convolution) == DType::f32 &&
         convolution.getGroups() == 1 && convolution.getStrides().equals(ones) &&
         convolution.getDilations().equals(ones) && filter[2] == 3 && filter[3] == 3;
}

}  // namespace

void useWinograd(ir::Graph& graph) {
  // It needs more memory and is less exact, so a small gain is not worth it.
  constexpr double kLeastGain = 0.7;
  // Points on both sides of 1 keep the matrices' entries, and so the rounding errors, small.
  const std::array transforms{transformAt({0, 1, -1}), transformAt({0, 0.75, -0.75, 1.5, -1.5})};
  for (ir::ConvolutionOp convolution : llvm::to_vector(graph.body().getOps<ir::ConvolutionOp>())) {
    if (!isPlain3x3(convolution)) continue;
    const Value filter = graph(convolution.getFilter());
    const Shape& result = ir::shapeOf(convolution);
    const auto cost = [&](const Transform& transform) { return costOf(&transform, result, filter.shape()); };
    const Transform& best = *std::ranges::min_element(transforms, {}, cost);
    if (cost(best) > kLeastGain * costOf(nullptr, result, filter.shape())) continue;
    graph.insertBefore(convolution);
    convolution.replaceAllUsesWith(convolve(graph(convolution.getSource()), filter, result, best).mlir());
    convolution.erase();
  }
}

}  // namespace planish::passes
