// The operators that read a tensor between its elements: resizing, and sampling on a grid.
#include <cmath>

#include "compiler/onnx/ops/window.h"

namespace planish::importer {
namespace {

// Positions are exact fractions, so that rounding never depends on the device, and the nearest neighbour is
// index arithmetic.
struct Ratio {
  Expr top;
  Expr bottom;
};

// The simplest fraction that rounds to this float32, by continued fractions: 3/5 for 0.6.
Ratio simplestRatio(const Node& node, double number) {
  constexpr int64_t kLargestPart = 1 << 26;
  std::array<int64_t, 2> tops{0, 1};
  std::array<int64_t, 2> bottoms{1, 0};
  double rest = number;
  while (std::abs(rest) < kLargestPart && bottoms[1] < kLargestPart) {
    const auto whole = static_cast<int64_t>(std::floor(rest));
    tops = {tops[1], whole * tops[1] + tops[0]};
    bottoms = {bottoms[1], whole * bottoms[1] + bottoms[0]};
    if (static_cast<float>(static_cast<double>(tops[1]) / static_cast<double>(bottoms[1])) ==
        static_cast<float>(number))
      break;
    rest = 1 / (rest - std::floor(rest));
  }
  if (bottoms[1] == 0) node.fail("cannot resize by ", number);
  return {tops[1], bottoms[1]};
}

// The same for a number that may be known only at run time, where the bottom is searched for.
Ratio simplestRatio(const Node& node, Value number) {
  if (const auto known = knownNumbers(number)) return simplestRatio(node, known->front().real());
  constexpr int64_t kMostTried = 4096;
  constexpr int64_t kFinest = 1 << 24;
  const Value wide = cast(number, DType::f64);
  const Value tried = cast(countTo(node.graph(), kMostTried) + 1, DType::f64);
  const Value fits = equal(cast(round(wide * tried) / tried, number.dtype()), number);
  const Value bottom = reduce(Reduction::minimum, where(fits, tried, kFinest), {0}, true);
  const Shape parts = readSizes(cast(concat({round(wide * bottom), bottom}, 0), DType::i64));
  return {parts[0], max(parts[1], 1)};
}

Value linearWeight(Value distance) { return maximum(1 - abs(distance), 0); }

Value cubicWeight(Value distance, double a) {
  const Value d = abs(distance);
  return where(lessEqual(d, 1), ((a + 2) * d - (a + 3)) * d * d + 1,
               where(less(d, 2), (((d - 5) * d + 8) * d - 4) * a, 0));
}

Value asReal(Value x) {
  return isFloat(x.dtype()) ? widened(x) : cast(x, byteWidth(x.dtype()) > 2 ? DType::f64 : DType::f32);
}

Value roundedTo(Value x, DType dtype) {
  if (isFloat(dtype)) return cast(x, dtype);
  const double highest = dtype == DType::u64 ? 0x1p64 : identityOf(Reduction::minimum, dtype).real();
  return cast(clip(round(x), identityOf(Reduction::maximum, dtype).real(), highest), dtype);
}

// What Resize does along one axis.
struct Stretch {
  int axis;
  Expr from;
  Expr to;
  Ratio scale;
  Ratio start{0, 1};  // of the region of interest
  Ratio end{1, 1};
};

class Resizer {
 public:
  explicit Resizer(const Node& node)
      : node_(node),
        mode_(node.choice("mode", {"nearest", "linear", "cubic"})),
        transform_(node.opset() < 11 ? "asymmetric"
                                     : node.choice("coordinate_transformation_mode",
                                                   {"half_pixel", "half_pixel_symmetric",
                                                    "pytorch_half_pixel", "align_corners", "asymmetric",
                                                    "tf_half_pixel_for_nn", "tf_crop_and_resize"})) {}

  Value result() const {
    const Value input = node_.input(0);
    Value x = mode_ == "nearest" ? input : asReal(input);
    const std::vector<Stretch> all = stretches(input);
    for (const Stretch& stretch : all) {
      if (stretch.scale.top == stretch.scale.bottom && !crops()) continue;
      node_.graph().requireAtMost(min(stretch.to, 1), stretch.from, "cannot resize an empty axis");
      x = mode_ == "nearest" ? nearest(x, stretch) : interpolated(x, stretch);
    }
    if (crops())
      for (const Stretch& stretch : all)
        x = where(isOutside(x, stretch), node_.real("extrapolation_value", 0), x);
    return mode_ == "nearest" ? x : roundedTo(x, input.dtype());
  }

 private:
  bool crops() const { return transform_ == "tf_crop_and_resize"; }

  std::vector<Ratio> scales() const {
    const size_t position = node_.opset() < 11 ? 1 : 2;
    if (!node_.has("scales") && !node_.optionalInput(position)) return {};
    const Value all = node_.has("scales") ? node_.realTensor("scales") : node_.input(position, 1, 1);
    std::vector<Ratio> ratios;
    for (int64_t i = 0; i < all.size(0).asConstant().value_or(0) && i <= node_.input(0).rank(); ++i)
      ratios.push_back(simplestRatio(node_, slice(all, 0, i, 1)));
    return ratios;
  }

  std::vector<Stretch> stretches(Value x) const {
    const Integers axes = node_.integers("axes", countUp(0, x.rank()));
    const Shape sizes = node_.optionalInput(3) ? node_.sizesInput(3) : Shape();
    const std::vector<Ratio> factors = sizes.empty() ? scales() : std::vector<Ratio>();
    if (sizes.size() + factors.size() != axes.size())
      node_.fail("it needs ", axes.size(), " scales or as many sizes");
    const std::vector<Scalar> region = crops() ? node_.numbersInput(1) : std::vector<Scalar>();
    if (crops() && region.size() != 2 * axes.size())
      node_.fail("its region needs ", 2 * axes.size(), " numbers");
    std::vector<Stretch> all;
    for (const auto [i, axis] : llvm::enumerate(axes)) {
      const Expr& from = x.size(axis);
      const Ratio scale = sizes.empty() ? factors[i] : Ratio{sizes[i], from};
      node_.graph().requireAtMost(sizes.empty() ? 1 : 0, scale.top, "scales and sizes must be positive");
      all.push_back(
          {x.axis(axis), from, sizes.empty() ? floorDiv(from * scale.top, scale.bottom) : sizes[i], scale});
      if (!crops()) continue;
      all.back().start = simplestRatio(node_, region[i].real());
      all.back().end = simplestRatio(node_, region[axes.size() + i].real());
    }
    const std::string_view policy =
        node_.choice("keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"});
    if (!sizes.empty() && policy != "stretch") shareScale(all, policy == "not_larger");
    return all;
  }

  static void shareScale(std::vector<Stretch>& all, bool smallest) {
    Ratio shared = all[0].scale;
    for (const Stretch& stretch : all) {
      const Expr mine = stretch.scale.top * shared.bottom;
      const Expr theirs = shared.top * stretch.scale.bottom;
      const Expr wins = smallest ? isAtMost(mine, theirs) : isAtMost(theirs, mine);
      shared = {shared.top + wins * (stretch.scale.top - shared.top),
                shared.bottom + wins * (stretch.scale.bottom - shared.bottom)};
    }
    for (Stretch& stretch : all) {
      stretch.scale = shared;
      stretch.to = floorDiv(2 * stretch.from * shared.top + shared.bottom, max(2 * shared.bottom, 1));
    }
  }

  // Where position `i` of the result lies in the input.
  Ratio source(const Stretch& s, const Expr& i) const {
    const Expr up = max(s.scale.top, 1);
    const Expr& down = s.scale.bottom;
    const Expr several = isAtMost(2, s.to);
    if (transform_ == "asymmetric") return {i * down, up};
    if (transform_ == "align_corners") return {i * (s.from - 1), max(s.to - 1, 1)};
    if (transform_ == "tf_half_pixel_for_nn") return {(2 * i + 1) * down, 2 * up};
    if (crops()) {
      // A single position lies in the middle of the region.
      const Expr steps = several * (s.to - 3) + 2;
      const Expr first = s.start.top * s.end.bottom;
      const Expr last = s.end.top * s.start.bottom;
      return {(s.from - 1) * (first * steps + (i + 1 - several) * (last - first)),
              max(steps, 1) * s.start.bottom * s.end.bottom};
    }
    const Expr top = (2 * i + 1) * down - up;
    if (transform_ == "pytorch_half_pixel") return {top * several, 2 * up};
    return {transform_ == "half_pixel" ? top : top + s.from * up - s.to * down, 2 * up};
  }

  static Expr clamped(const Expr& position, const Stretch& s) { return max(min(position, s.from - 1), 0); }

  Value isOutside(Value x, const Stretch& s) const {
    const Value margin = iota(node_.graph(), {s.to}, [&](const Coordinates& at) {
      const Ratio position = source(s, at[0]);
      return min(position.top, (s.from - 1) * position.bottom - position.top);
    });
    return alongAxis(less(margin, 0), x, s.axis);
  }

  Value nearest(Value x, const Stretch& s) const {
    std::string_view rounding =
        node_.choice("nearest_mode", {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"});
    // Before opset 11, only shrinking rounds up.
    const Expr shrinks = node_.opset() < 11 ? isAtMost(s.scale.top + 1, s.scale.bottom) : 0;
    if (node_.opset() < 11) rounding = "floor";
    Shape shape = x.shape();
    shape[s.axis] = s.to;
    return view(x, shape, [&](Coordinates at) {
      const auto [top, bottom] = source(s, at[s.axis]);
      at[s.axis] = clamped(rounding == "floor"               ? floorDiv(top + shrinks * (bottom - 1), bottom)
                           : rounding == "ceil"              ? ceilDiv(top, bottom)
                           : rounding == "round_prefer_ceil" ? floorDiv(2 * top + bottom, 2 * bottom)
                                                             : ceilDiv(2 * top - bottom, 2 * bottom),
                           s);
      return at;
    });
  }

  Value interpolated(Value x, const Stretch& s) const {
    Graph& graph = node_.graph();
    // Antialiasing widens the filter by as much as the axis shrinks.
    const bool widens = node_.flag("antialias") && !provablyAtMost(s.scale.bottom, s.scale.top);
    const Ratio width = widens ? Ratio{max(s.scale.top, s.scale.bottom), max(s.scale.top, 1)} : Ratio{1, 1};
    const Value narrowing = scalarOf(graph, width.bottom, x.dtype()) / scalarOf(graph, width.top, x.dtype());
    const Expr reach = ceilDiv((mode_ == "cubic" ? 2 : 1) * width.top, width.bottom);
    const auto tap = [&](const Expr& i, const Expr& number) {
      const Ratio position = source(s, i);
      return floorDiv(position.top, position.bottom) + number + 1 - reach;
    };
    const Shape table{2 * reach, s.to};
    const Expr unit = source(s, 0).bottom;
    const Value distances =
        cast(iota(graph, table,
                  [&](const Coordinates& at) { return tap(at[1], at[0]) * unit - source(s, at[1]).top; }),
             x.dtype()) /
        scalarOf(graph, unit, x.dtype()) * narrowing;
    Value weights = mode_ == "cubic" ? cubicWeight(distances, node_.real("cubic_coeff_a", -0.75))
                                     : linearWeight(distances);
    if (node_.flag("exclude_outside")) {
      const Value margin = iota(graph, table, [&](const Coordinates& at) {
        return min(tap(at[1], at[0]), s.from - 1 - tap(at[1], at[0]));
      });
      weights = where(less(margin, 0), 0, weights);
    }
    if (node_.flag("exclude_outside") || widens)
      weights = weights / reduce(Reduction::sum, weights, {0}, true);

    Shape shape = x.shape();
    shape[s.axis] = s.to;
    shape.insert(shape.begin(), 2 * reach);
    const Value values = view(x, shape, [&](const Coordinates& at) {
      Coordinates read(at.begin() + 1, at.end());
      read[s.axis] = clamped(tap(read[s.axis], at[0]), s);
      return read;
    });
    weights = view(weights, shape, [&](const Coordinates& at) { return Coordinates{at[0], at[s.axis + 1]}; });
    if (reach != 1 && reach != 2) return reduce(Reduction::sum, values * weights, {0});
    // A few taps are quicker as a plain sum, which needs no kernel of its own.
    Value total;
    for (int64_t number = 0; number < 2 * reach.constantTerm(); ++number) {
      const Value term = take(values, scalarOf(graph, number), 0) * take(weights, scalarOf(graph, number), 0);
      total = total ? total + term : term;
    }
    return total;
  }

  const Node& node_;
  std::string_view mode_;
  std::string_view transform_;
};

Results importResize(const Node& node) { return Resizer(node).result(); }

// One element that a grid's points read along one axis.
struct Tap {
  Value index;
  Value inside;
  Value weight;
};

// `coordinate` runs from -1 to 1 over an axis of this size.
std::vector<Tap> gridTaps(const Node& node, Value coordinate, const Expr& length) {
  const std::string_view mode = node.choice("mode", {"linear", "bilinear", "nearest", "cubic", "bicubic"});
  const std::string_view padding = node.choice("padding_mode", {"zeros", "border", "reflection"});
  const bool corners = node.flag("align_corners");
  const Value size = scalarOf(node.graph(), length, coordinate.dtype());
  const auto broughtInside = [&](Value position) {
    if (padding == "zeros") return position;
    if (padding == "reflection") {
      const double edge = corners ? 0 : 0.5;
      const Value span = maximum(corners ? size - 1 : size, 1);
      position = span - abs(apply(ScalarOp::mod, {position + edge, span * 2}) - span) - edge;
    }
    return clip(position, 0, size - 1);
  };
  Value position = corners ? (coordinate + 1) * 0.5 * (size - 1) : ((coordinate + 1) * size - 1) * 0.5;
  const bool cubic = mode.ends_with("cubic");
  if (!cubic) position = broughtInside(position);
  std::vector<Tap> taps;
  for (const int64_t offset : mode == "nearest" ? countUp(0, 1) : cubic ? countUp(-1, 3) : countUp(0, 2)) {
    const Value whole = mode == "nearest" ? round(position) : floor(position) + offset;
    const Value read = broughtInside(whole);
    const Value inside = lessEqual(0, read) & less(read, size);
    taps.push_back({cast(where(inside, read, 0), DType::i32), inside,
                    mode == "nearest" ? fullLike(whole, 1)
                    : cubic           ? cubicWeight(whole - position, -0.75)
                                      : linearWeight(whole - position)});
  }
  return taps;
}

Results importGridSample(const Node& node) {
  const Value x = node.input(0, 3, 5);
  const int rank = x.rank() - 2;
  const Value grid = unsqueeze(widened(node.input(1, x.rank(), x.rank())), {1});
  node.graph().requireEqual(grid.size(-1), rank,
                            "the grid does not have one coordinate for each spatial axis");
  node.graph().requireEqual(grid.size(0), x.size(0), "the batch sizes differ");
  Shape shape(grid.shape().begin(), grid.shape().end() - 1);
  shape[1] = x.size(1);
  std::vector<std::vector<Tap>> taps;
  taps.reserve(rank);
  for (int axis = 0; axis < rank; ++axis)
    taps.push_back(gridTaps(node, take(grid, scalarOf(node.graph(), rank - 1 - axis), -1), x.size(axis + 2)));
  const Shape counts(rank, std::ssize(taps[0]));
  Value total;
  for (int64_t corner = 0; corner < product(counts).constantTerm(); ++corner) {
    std::vector<Value> indices;
    Value inside = full(node.graph(), {}, DType::boolean, 1);
    Value weight = full(node.graph(), {}, grid.dtype(), 1);
    for (const auto [along, number] : llvm::zip(taps, delinearize(corner, counts))) {
      const Tap& tap = along[number.constantTerm()];
      indices.push_back(tap.index);
      inside = inside & tap.inside;
      weight = weight * tap.weight;
    }
    const Value read = where(inside, pixelsAt(x, shape, indices), 0);
    if (product(counts) == 1) return read;
    const Value term = asReal(read) * cast(weight, asReal(read).dtype());
    total = total ? total + term : term;
  }
  return cast(total, x.dtype());
}

Results importAffineGrid(const Node& node) {
  const Value theta = widened(node.input(0, 3, 3));
  const Shape sizes = node.sizesInput(1);
  if (sizes.size() != 4 && sizes.size() != 5) node.fail("it needs 4 or 5 sizes, not ", sizes.size());
  const int64_t rank = std::ssize(sizes) - 2;
  const Value points = full(node.graph(), {sizes.begin() + 2, sizes.end()}, theta.dtype(), 1);
  std::vector<Value> coordinates;
  for (int64_t axis = rank - 1; axis >= 0; --axis) {
    const Value i = cast(positionsAlong(points, axis), theta.dtype());
    const Value size = scalarOf(node.graph(), points.size(axis), theta.dtype());
    const Value coordinate =
        (node.flag("align_corners") ? i * 2 / maximum(size - 1, 1) : (i * 2 + 1) / size) - 1;
    coordinates.push_back(unsqueeze(broadcastTo(coordinate, points.shape()), {-1}));
  }
  coordinates.push_back(unsqueeze(points, {-1}));
  const Value moved = matmul(flatten(concat(coordinates, -1), points.rank()), moveAxis(theta, 1, 2));
  Shape shape = points.shape();
  shape.insert(shape.begin(), sizes[0]);
  shape.emplace_back(rank);
  return cast(reshape(moved, shape), node.input(0).dtype());
}

}  // namespace

Value pixelsAt(Value x, const Shape& shape, const Values& coordinates, Value images) {
  // One index costs less to check than one for each axis.
  const Expr count = product(spatialShape(x));
  const DType dtype = provablyAtMost(count, INT32_MAX) ? DType::i32 : DType::i64;
  Value pixel = cast(coordinates[0], dtype);
  for (int axis = 1; axis < std::ssize(coordinates); ++axis)
    pixel = pixel * scalarOf(x.graph(), x.size(axis + 2), dtype) + cast(coordinates[axis], dtype);
  const Value flat = reshape(x, {x.size(0), x.size(1), count});
  const auto leading = [](const Coordinates& at) { return Coordinates{at[0], at[1], 0}; };
  return images ? gather(flat, shape, leading, {images, pixel}, {0, 2})
                : gather(flat, shape, leading, {pixel}, {2});
}

Operators samplingOperators() {
  return {
      {"AffineGrid", 20, 2, "align_corners", importAffineGrid},
      {"GridSample", 16, 2, "align_corners mode padding_mode", importGridSample, "Up to three spatial axes"},
      {"Resize", 10, 4,
       "antialias axes coordinate_transformation_mode cubic_coeff_a exclude_outside extrapolation_value "
       "keep_aspect_ratio_policy mode nearest_mode",
       importResize},
      {"Upsample", 7, 2, "mode scales", importResize},
  };
}

}  // namespace planish::importer
