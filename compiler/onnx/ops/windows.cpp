// The operators that slide a window over the axes after batch and channel: convolutions and pools.
#include "compiler/onnx/ops/window.h"

namespace planish::importer {
namespace {

Value withBias(const Node& node, Value y) {
  return node.optionalInput(2) ? y + alongAxis(node.input(2), y, 1) : y;
}

Results importConv(const Node& node) {
  const Value x = node.input(0, 3);
  return withBias(node, convolve(node, x, node.input(1, x.rank(), x.rank())));
}

// A depthwise convolution over time that continues from an earlier call's last inputs.
Results importCausalConv(const Node& node) {
  const Value x = node.input(0, 3, 3);
  const Value filter = node.input(1, 3, 3);
  const int64_t dilation = node.integer("dilation", 1);
  const auto channels = filter.size(0).asConstant();
  if (!channels) node.fail("the number of channels must be fixed");
  const Expr memory = (filter.size(2) - 1) * dilation;
  const Value past = node.optionalInput(3);
  if (past)
    node.graph().requireEqual(node.input(3, 3, 3).size(2), memory, "the past state does not fit the filter");
  const Value whole = past ? concat({past, x}, 2) : pad(x, {0, 0, memory}, {0, 0, 0});
  if (x.size(2) == 0) return {x, whole};
  const Value y = withBias(node, convolution(whole, filter, {1}, {dilation}, *channels));
  const bool linear = node.choice("activation", {"none", "silu", "swish"}) == "none";
  return {linear ? y : y * sigmoid(y), slice(whole, 2, x.size(2), memory)};
}

// A convolution of the spread-out input with the mirrored filter. Where the stride divides the filter's
// size, each phase of the output gets channels of its own instead, and no zeros are multiplied.
Results importConvTranspose(const Node& node) {
  Graph& graph = node.graph();
  Value x = node.input(0, 3);
  const Value filter = node.input(1, x.rank(), x.rank());
  const int64_t groups = node.integer("group", 1);
  if (groups < 1) node.fail("attribute 'group' cannot be ", groups);
  graph.requireEqual(x.size(1), filter.size(0), "the filter does not fit the input's channels");
  Window crop = filterWindow(node, filter);
  const int rank = crop.rank();
  const Integers extra = Window::listOf(node, "output_padding", rank, 0);
  Integers wanted = node.integers("output_shape", Integers());
  if (std::ssize(wanted) == x.rank()) wanted.erase(wanted.begin(), wanted.begin() + 2);
  if (!wanted.empty() && std::ssize(wanted) != rank)
    node.fail("attribute 'output_shape' needs ", rank, " numbers");

  Window inner = crop;
  Shape phases;
  for (int axis = 0; axis < rank; ++axis) {
    const int64_t stride = crop.strides[axis];
    const Expr& size = x.size(axis + 2);
    const Expr whole = (size - 1) * stride + crop.span(axis) + extra[axis];
    if (!wanted.empty() || crop.padsToSame()) {
      const Expr total = whole - (wanted.empty() ? size * stride : wanted[axis]);
      crop.sharePadding(axis, max(total, 0));
      crop.after[axis] = total - crop.before[axis];
    }
    crop.before[axis] = -crop.before[axis];
    crop.after[axis] = extra[axis] - crop.after[axis];

    const bool inPhases = crop.dilations[axis] == 1 && mod(crop.sizes[axis], stride) == 0;
    phases.emplace_back(inPhases ? stride : 1);
    const int64_t spread = inPhases ? 1 : stride;
    x = spreadOut(x, axis + 2, spread);
    inner.sizes[axis] = floorDiv(crop.sizes[axis], phases.back());
    inner.before[axis] = inner.span(axis) - 1;
    inner.after[axis] = inner.span(axis) - spread;
  }

  // [group, output, phases..., input, window...]
  const Expr inputs = floorDiv(filter.size(0), groups);
  Shape split{groups, filter.size(1)};
  llvm::append_range(split, phases);
  split.push_back(inputs);
  llvm::append_range(split, inner.sizes);
  const Value mirrored = view(filter, split, [&](const Coordinates& at) {
    Coordinates source{at[0] * inputs + at[rank + 2], at[1]};
    for (int axis = 0; axis < rank; ++axis)
      source.push_back((inner.sizes[axis] - 1 - at[rank + 3 + axis]) * phases[axis] + at[2 + axis]);
    return source;
  });
  const Expr channels = filter.size(1) * groups;
  Shape merged{channels * product(phases), inputs};
  llvm::append_range(merged, inner.sizes);
  Value y =
      convolution(inner.padded(x), reshape(mirrored, merged), Integers(rank, 1), inner.dilations, groups);

  Shape byPhase{y.size(0), channels};
  Shape shape = byPhase;
  llvm::append_range(byPhase, phases);
  llvm::append_range(byPhase, spatialShape(y));
  std::vector<int> interleaved{0, 1};
  for (int axis = 0; axis < rank; ++axis) {
    interleaved.insert(interleaved.end(), {2 + rank + axis, 2 + axis});
    shape.push_back(y.size(axis + 2) * phases[axis]);
  }
  y = reshape(transpose(reshape(y, byPhase), interleaved), shape);
  return withBias(node, crop.padded(y));
}

class Pool {
 public:
  explicit Pool(const Node& node) : x_(node.input(0, 3)), stated_(node, sizesOf(node)), window_(stated_) {
    stated_.fitTo(x_);
    window_ = stated_;
    for (int axis = 0; node.flag("ceil_mode") && !window_.padsToSame() && axis < window_.rank(); ++axis) {
      // The last window may overhang the padding, but may not start in it.
      const int64_t stride = window_.strides[axis];
      const Expr end = window_.before[axis] + x_.size(axis + 2);
      const Expr lastStart =
          min(roundUp(end + window_.after[axis] - window_.span(axis), stride), roundUp(end, stride) - stride);
      window_.after[axis] = lastStart + window_.span(axis) - end;
    }
  }

  Value input() const { return x_; }
  // [N, C, positions..., window...]
  Value windowsOf(Value x, Scalar fill) const {
    return windows(window_.padded(x, fill), window_.sizes, window_.strides, window_.dilations);
  }
  Integers windowAxes() const { return countUp(x_.rank(), x_.rank() + window_.rank()); }
  Value reduced(Reduction reduction, Value x) const {
    return reduce(reduction, windowsOf(x, identityOf(reduction, x.dtype())), windowAxes());
  }

  // How many elements of the window at this position lie in the input, or in its stated padding too.
  Expr count(const Coordinates& at, bool withPadding) const {
    Expr total = 1;
    for (int axis = 0; axis < window_.rank(); ++axis) {
      const Expr start = at[axis] * window_.strides[axis] - window_.before[axis];
      const Expr end = x_.size(axis + 2) + (withPadding ? stated_.after[axis] : 0);
      const Expr first = withPadding ? 0 : max(ceilDiv(-start, window_.dilations[axis]), 0);
      const bool overhangs = !provablyAtMost(x_.size(axis + 2) + window_.after[axis], end);
      const Expr size = window_.sizes[axis];
      total = total * ((overhangs ? min(ceilDiv(end - start, window_.dilations[axis]), size) : size) - first);
    }
    return total;
  }

 private:
  static Shape sizesOf(const Node& node) {
    node.integers("kernel_shape");
    const Integers sizes = Window::listOf(node, "kernel_shape", node.input(0).rank() - 2, 1);
    return {sizes.begin(), sizes.end()};
  }

  Value x_;
  Window stated_;
  Window window_;  // with the padding that `ceil_mode` adds
};

Results importAveragePool(const Node& node) {
  const Pool pool(node);
  if (!isFloat(pool.input().dtype())) node.fail("it does not take ", pool.input().dtype());
  const Value sums = pool.reduced(Reduction::sum, widened(pool.input()));
  const Value counts = iota(node.graph(), spatialShape(sums), [&](const Coordinates& at) {
    return pool.count(at, node.flag("count_include_pad"));
  });
  return cast(sums / cast(counts, sums.dtype()), pool.input().dtype());
}

Results importMaxPool(const Node& node) {
  const Pool pool(node);
  const Value x = pool.input();
  const Value largest = pool.reduced(Reduction::maximum, x);
  if (!node.wantsOutput(1)) return {largest, Value()};

  const Value values = pool.windowsOf(x, 0);
  const Value found = equal(values, unsqueeze(largest, pool.windowAxes())) | isNan(values);
  const Value positions =
      iota(node.graph(), x.shape(), [&](const Coordinates& at) { return linearize(at, x.shape()); });
  const Value first = reduce(
      Reduction::minimum, where(found, pool.windowsOf(positions, INT64_MAX), INT64_MAX), pool.windowAxes());
  if (!node.flag("storage_order")) return {largest, first};
  const Value columnMajor = iota(node.graph(), x.shape(), [&](Coordinates at) {
    Shape shape = x.shape();
    std::reverse(at.begin() + 2, at.end());
    std::reverse(shape.begin() + 2, shape.end());
    return linearize(at, shape);
  });
  return {largest, take(reshape(columnMajor, {product(x.shape())}), first, 0)};
}

Results importMaxUnpool(const Node& node) {
  Graph& graph = node.graph();
  const Value x = node.input(0, 3);
  requireShape(node.input(1), x.shape(), "the indices");
  const Integers sizes = Window::listOf(node, "kernel_shape", x.rank() - 2, 1);
  const Window window(node, {sizes.begin(), sizes.end()});
  Shape shape = x.shape();
  for (int axis = 0; axis < window.rank(); ++axis)
    shape[axis + 2] = max(
        (shape[axis + 2] - 1) * window.strides[axis] + sizes[axis] - window.before[axis] - window.after[axis],
        0);
  if (node.optionalInput(2)) shape = node.sizesInput(2);
  const Shape flat{product(x.shape())};
  const Value positions = take(countTo(graph, product(shape)), reshape(node.input(1), flat), 0);
  return reshape(scatter(full(graph, {product(shape)}, x.dtype(), 0), 0, positions, reshape(x, flat)), shape);
}

Results importCol2Im(const Node& node) {
  Graph& graph = node.graph();
  const Value x = node.input(0, 3, 3);
  const Shape image = node.sizesInput(1);
  const Window window(node, node.sizesInput(2));
  if (std::ssize(image) != window.rank()) node.fail("the image and the block differ in rank");
  const Shape positions = window.positionsIn(image);
  const Expr taps = product(window.sizes);
  graph.requireAtMost(1, taps, "the block cannot be empty");
  graph.requireEqual(x.size(2), product(positions), "the number of blocks does not fit the image");
  Shape padded = image;
  for (const auto [size, before, after] : llvm::zip(padded, window.before, window.after))
    size = before + size + after;
  const Value places = iota(graph, {taps * x.size(2)}, [&](const Coordinates& at) {
    const Coordinates pair = delinearize(at[0], Shape{taps, x.size(2)});
    Coordinates place;
    for (int axis = 0; axis < window.rank(); ++axis)
      place.push_back(
          window.place(axis, delinearize(pair[1], positions), delinearize(pair[0], window.sizes)));
    return linearize(place, padded);
  });
  Shape shape{x.size(0), floorDiv(x.size(1), max(taps, 1))};
  const Value sums = scatter(full(graph, {shape[0], shape[1], product(padded)}, x.dtype(), 0), 2, places,
                             reshape(x, {shape[0], shape[1], places.size(0)}), Reduction::sum);
  llvm::append_range(shape, padded);
  Value y = reshape(sums, shape);
  for (int axis = 0; axis < window.rank(); ++axis) y = slice(y, axis + 2, window.before[axis], image[axis]);
  return y;
}

Value normOf(const Node& node, llvm::function_ref<Value(Value)> sum) {
  const int64_t p = node.integer("p", 2);
  if (p < 1) node.fail("attribute 'p' cannot be ", p);
  const Value total = sum(pow(abs(widened(node.input(0))), p));
  return cast(p == 2 ? sqrt(total) : pow(total, 1 / static_cast<double>(p)), node.input(0).dtype());
}

Results importLpPool(const Node& node) {
  return normOf(node, [&](Value x) { return Pool(node).reduced(Reduction::sum, x); });
}

Integers spatialAxes(const Node& node) { return countUp(2, node.input(0, 2).rank()); }

Results importGlobalLpPool(const Node& node) {
  return normOf(node, [&](Value x) { return reduce(Reduction::sum, x, spatialAxes(node), true); });
}

}  // namespace

Value convolve(const Node& node, Value x, Value filter) {
  Window window = filterWindow(node, filter);
  window.fitTo(x);
  return convolution(window.padded(x), filter, window.strides, window.dilations, node.integer("group", 1));
}

Operators windowOperators() {
  return {
      {"AveragePool", 7, 1, "auto_pad ceil_mode count_include_pad dilations kernel_shape pads strides",
       importAveragePool, "The divisor never counts what `ceil_mode` adds beyond the padding"},
      {"CausalConvWithState", 27, 4, "activation dilation", importCausalConv},
      {"Col2Im", 18, 3, "dilations pads strides", importCol2Im},
      {"Conv", 1, 3, kConvolutionAttributes, importConv},
      {"ConvTranspose", 1, 3,
       "auto_pad dilations group kernel_shape output_padding output_shape pads strides", importConvTranspose,
       "An infinite weight may give NaN anywhere in its channel"},
      {"GlobalAveragePool", 1, 1, "",
       [](const Node& node) -> Results { return mean(node.input(0), spatialAxes(node), true); }},
      {"GlobalLpPool", 2, 1, "p", importGlobalLpPool},
      {"GlobalMaxPool", 1, 1, "",
       [](const Node& node) -> Results {
         return reduce(Reduction::maximum, node.input(0), spatialAxes(node), true);
       }},
      {"LpPool", 2, 1, "auto_pad ceil_mode dilations kernel_shape p pads strides", importLpPool},
      {"MaxPool", 1, 1, "auto_pad ceil_mode dilations kernel_shape pads storage_order strides",
       importMaxPool},
      {"MaxUnpool", 9, 3, "kernel_shape pads strides", importMaxUnpool},
  };
}

}  // namespace planish::importer
