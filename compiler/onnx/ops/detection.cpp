// What object detectors need: choosing among boxes, pooling over regions, and deformable convolution.
#include <cmath>

#include "compiler/onnx/ops/window.h"

namespace planish::importer {
namespace {

// Each round takes the best remaining box of every image and class, and drops those that overlap it.
Results importNonMaxSuppression(const Node& node) {
  Graph& graph = node.graph();
  const Value scores = node.input(1, 3, 3);
  requireShape(node.input(0), {scores.size(0), scores.size(2), 4}, "the boxes");
  const Expr most = node.optionalInput(2) ? max(readNumbers(reshape(node.input(2), {1}))[0], 0) : 0;
  const Value limit = node.optionalInput(3) ? reshape(node.input(3), {}) : full(graph, {}, scores.dtype(), 0);
  const Value qualifies = node.optionalInput(4) ? less(reshape(node.input(4), {}), scores) : ~isNan(scores);
  const Value counts = reduce(Reduction::sum, cast(qualifies, DType::i64), {2}, true);
  const Expr candidates = readSizes(maximum(reduce(Reduction::maximum, counts, {0, 1, 2}), 0))[0];
  const Value order = argsort(where(qualifies, scores, -INFINITY), 2, candidates, true);
  const auto pair = [&](int64_t first) {
    return gather(node.input(0), {order.size(0), order.size(1), candidates, 2},
                  [&](const Coordinates& at) { return Coordinates{at[0], 0, at[3] + first}; },
                  {unsqueeze(order, {3})}, {1});
  };
  const bool isCentred = node.flag("center_point_box");
  const Value low = isCentred ? pair(0) - pair(2) / 2 : minimum(pair(0), pair(2));
  const Value high = isCentred ? pair(0) + pair(2) / 2 : maximum(pair(0), pair(2));
  const auto areaOf = [&](Value sides) {
    return take(sides, scalarOf(graph, 0), 3) * take(sides, scalarOf(graph, 1), 3);
  };

  const Value ranks = positionsAlong(order, 2);
  const Value rounds =
      loop(graph, min(most, candidates), {less(ranks, counts)}, [&](const Expr&, const Values& carried) {
        const Value best = reduce(Reduction::minimum, where(carried[0], ranks, kMaxSize), {2}, true);
        const Value found = less(best, kMaxSize);
        const Value rank = where(found, best, 0);
        const auto ofBest = [&](Value corners) {
          return gather(corners, {order.size(0), order.size(1), 1, 2}, std::identity(),
                        {unsqueeze(rank, {3})}, {2});
        };
        const Value shared = areaOf(maximum(minimum(high, ofBest(high)) - maximum(low, ofBest(low)), 0));
        const Value overlap = shared / (areaOf(high - low) + areaOf(ofBest(high) - ofBest(low)) - shared);
        const Value remains = carried[0] & less(best, ranks) & ~less(limit, overlap);
        const Value box = where(found, gather(order, rank.shape(), std::identity(), {rank}, {2}), -1);
        return Iteration{{remains}, {squeeze(box, {2})}, reduce(Reduction::maximum, remains, {0, 1, 2})};
      })[1];

  const Value boxes = moveAxis(rounds, 0, 2);
  const Values places = split(coordinatesOfTrue(lessEqual(0, boxes)), 0, {1, 1, 1});
  const Value chosen =
      gather(boxes, places[0].shape(), [](const Coordinates&) { return Coordinates(3); }, places, {0, 1, 2});
  return moveAxis(concat({places[0], places[1], chosen}, 0), 0, 1);
}

// The weighted elements around points of `x`, whose axes after the first two are spatial. Outside `x` there
// are zeros.
Values corners(Value x, const Shape& shape, const Values& points, Value images = {}) {
  Values terms;
  for (int corner = 0; corner < 1 << points.size(); ++corner) {
    Values indices;
    Value weight = full(x.graph(), {}, x.dtype(), 1);
    Value inside = full(x.graph(), {}, DType::boolean, 1);
    for (const auto [i, point] : llvm::enumerate(points)) {
      const Value whole = floor(point) + ((corner >> i) & 1);
      const Value fits = lessEqual(0, whole) & less(whole, scalarOf(x.graph(), x.shape()[i + 2], x.dtype()));
      indices.push_back(cast(where(fits, whole, 0), DType::i32));
      weight = weight * (1 - abs(whole - point));
      inside = inside & fits;
    }
    terms.push_back(where(inside, pixelsAt(x, shape, indices, images) * weight, 0));
  }
  return terms;
}

Value combined(ScalarOp function, const Values& terms) {
  Value total = terms[0];
  for (const Value& term : llvm::drop_begin(terms)) total = apply(function, {total, term});
  return total;
}

// A column of the regions, to broadcast over [regions, channels, height, width, rows, columns].
Value regionColumn(Value regions, int64_t column) {
  return unsqueeze(slice(regions, 1, column, 1), {2, 3, 4, 5});
}

// 0, 1, ... along one of those six axes.
Value steps(Value like, const Expr& count, int axis) {
  Shape shape(6 - axis, 1);
  shape[0] = count;
  like.graph().requireAtMost(0, count, "a size cannot be negative");
  return cast(reshape(countTo(like.graph(), count), shape), like.dtype());
}

Expr largestOf(Value counts) {
  return readSizes(
      maximum(reduce(Reduction::maximum, cast(counts, DType::i64), countUp(0, counts.rank())), 0))[0];
}

Results importRoiAlign(const Node& node) {
  Graph& graph = node.graph();
  const Value x = widened(node.input(0, 4, 4));
  const Value images = node.input(2, 1, 1);
  requireShape(node.input(1), {images.size(0), 4}, "the regions");
  const bool isCentred =
      node.opset() >= 16 &&
      node.choice("coordinate_transformation_mode", {"half_pixel", "output_half_pixel"}) == "half_pixel";
  const Value regions = widened(node.input(1)) * node.real("spatial_scale", 1) - (isCentred ? 0.5 : 0);
  const int64_t stated = node.integer("sampling_ratio", 0);
  Shape shape{
      images.size(0), x.size(1), node.integer("output_height", 1), node.integer("output_width", 1), 0, 0};
  Values points;
  Value counted = full(graph, {}, DType::boolean, 1);
  Value inside = counted;
  Value samples = full(graph, {}, x.dtype(), 1);
  for (int axis = 0; axis < 2; ++axis) {
    const Value start = regionColumn(regions, 1 - axis);
    const Value extent = regionColumn(regions, 3 - axis) - start;
    const Value bin = (isCentred ? extent : maximum(extent, 1)) / shape[axis + 2].constantTerm();
    const Value count = stated > 0 ? fullLike(bin, stated) : maximum(ceil(bin), 0);
    shape[axis + 4] = stated > 0 ? stated : largestOf(count);
    const Value sample = steps(x, shape[axis + 4], axis + 4);
    const Value point = start + steps(x, shape[axis + 2], axis + 2) * bin + (sample + 0.5) * bin / count;
    const Value size = scalarOf(graph, x.size(axis + 2), x.dtype());
    points.push_back(clip(point, 0, size - 1));
    counted = counted & less(sample, count);
    inside = inside & lessEqual(-1, point) & lessEqual(point, size);
    samples = samples * count;
  }
  const Values terms = corners(x, shape, points, unsqueeze(images, {1, 2, 3, 4, 5}));
  samples = squeeze(samples, {4, 5});
  if (node.choice("mode", {"avg", "max"}) == "avg")
    return cast(reduce(Reduction::sum, where(counted & inside, combined(ScalarOp::add, terms), 0), {4, 5}) /
                    maximum(samples, 1),
                node.input(0).dtype());
  // ONNX takes the largest weighted corner, not the largest interpolated value.
  const Value largest =
      reduce(Reduction::maximum,
             where(counted, where(inside, combined(ScalarOp::maximum, terms), 0), -INFINITY), {4, 5});
  return cast(where(equal(samples, 0), 0, largest), node.input(0).dtype());
}

Results importMaxRoiPool(const Node& node) {
  Graph& graph = node.graph();
  const Value x = widened(node.input(0, 4, 4));
  const Value regions = widened(node.input(1, 2, 2));
  requireShape(regions, {regions.size(0), 5}, "the regions");
  const Integers bins = Window::listOf(node, "pooled_shape", 2, 1);
  const Value scaled = regions * node.real("spatial_scale", 1);
  const Value rounded = where(less(scaled, 0), ceil(scaled - 0.5), floor(scaled + 0.5));
  Shape shape{regions.size(0), x.size(1), bins[0], bins[1], 0, 0};
  Values indices{cast(regionColumn(regions, 0), DType::i64)};
  Value counted = full(graph, {}, DType::boolean, 1);
  for (int axis = 0; axis < 2; ++axis) {
    const Value start = regionColumn(rounded, 2 - axis);
    const Value bin = maximum(regionColumn(rounded, 4 - axis) - start + 1, 1) / bins[axis];
    const Value number = steps(x, bins[axis], axis + 2);
    const Value first = maximum(floor(number * bin) + start, 0);
    const Value end = minimum(ceil((number + 1) * bin) + start, scalarOf(graph, x.size(axis + 2), x.dtype()));
    shape[axis + 4] = largestOf(end - first);
    const Value position = first + steps(x, shape[axis + 4], axis + 4);
    indices.push_back(cast(where(less(position, end), position, 0), DType::i64));
    counted = counted & less(position, end);
  }
  const Value values =
      gather(x, shape, [](const Coordinates& at) { return Coordinates{0, at[1], 0, 0}; }, indices, {0, 2, 3});
  const Value largest = reduce(Reduction::maximum, where(counted, values, -INFINITY), {4, 5});
  return cast(where(reduce(Reduction::maximum, counted, {4, 5}), largest, 0), node.input(0).dtype());
}

// Samples each tap of each window, and multiplies as a convolution of size 1.
Results importDeformConv(const Node& node) {
  Graph& graph = node.graph();
  const Value x = widened(node.input(0, 3, 5));
  const Value filter = widened(node.input(1, x.rank(), x.rank()));
  const Window window = filterWindow(node, filter);
  const int rank = window.rank();
  const Shape positions = window.positionsIn(spatialShape(x));
  const Expr taps = product(window.sizes);
  const int64_t groups = node.integer("offset_group", 1);
  if (groups < 1) node.fail("attribute 'offset_group' cannot be ", groups);
  graph.requireEqual(mod(x.size(1), groups), 0, "the channels do not divide into the offsets' groups");
  const Shape shape{x.size(0), x.size(1), taps, product(positions)};
  // Input `position` has `parts` numbers for each group and tap.
  const auto perTap = [&](size_t position, int parts, int part) {
    Shape expected{x.size(0), groups * taps * parts};
    llvm::append_range(expected, positions);
    requireShape(node.input(position), expected, "input '" + node.inputName(position) + "'");
    return view(reshape(widened(node.input(position)), {x.size(0), groups, taps, parts, shape[3]}), shape,
                [&](const Coordinates& at) {
                  return Coordinates{at[0], floorDiv(at[1], floorDiv(x.size(1), groups)), at[2], part, at[3]};
                });
  };
  Values points;
  for (int axis = 0; axis < rank; ++axis) {
    const Value regular = iota(graph, {taps, shape[3]}, [&](const Coordinates& at) {
      return window.place(axis, delinearize(at[1], positions), delinearize(at[0], window.sizes)) -
             window.before[axis];
    });
    points.push_back(cast(regular, x.dtype()) + perTap(2, rank, axis));
  }
  Value samples = combined(ScalarOp::add, corners(x, shape, points));
  if (node.optionalInput(4)) samples = samples * perTap(4, 1, 0);
  Value y = convolution(reshape(samples, {shape[0], shape[1] * taps, shape[3]}),
                        unsqueeze(flatten(filter, 1), {2}), {1}, {1}, node.integer("group", 1));
  if (node.optionalInput(3)) y = y + alongAxis(widened(node.input(3)), y, 1);
  Shape result{y.size(0), y.size(1)};
  llvm::append_range(result, positions);
  return cast(reshape(y, result), node.input(0).dtype());
}

}  // namespace

Operators detectionOperators() {
  return {
      {"DeformConv", 19, 5, "dilations group kernel_shape offset_group pads strides", importDeformConv,
       "Up to three spatial axes"},
      {"MaxRoiPool", 1, 2, "pooled_shape spatial_scale", importMaxRoiPool},
      {"NonMaxSuppression", 10, 5, "center_point_box", importNonMaxSuppression},
      {"RoiAlign", 10, 3,
       "coordinate_transformation_mode mode output_height output_width sampling_ratio spatial_scale",
       importRoiAlign},
  };
}

}  // namespace planish::importer
