// The attributes of the operators that slide a window over the axes after batch and channel.
#pragma once

#include "compiler/onnx/operators.h"

namespace planish::importer {

// Each list has an entry for each spatial axis.
struct Window {
  Shape sizes;
  Integers strides;
  Integers dilations;
  Shape before;
  Shape after;
  std::string_view autoPad;

  Window(const Node& node, Shape windowSizes)
      : sizes(std::move(windowSizes)),
        strides(listOf(node, "strides", rank(), 1)),
        dilations(listOf(node, "dilations", rank(), 1)),
        before(rank()),
        after(rank()),
        autoPad(node.choice("auto_pad", {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"})) {
    if (autoPad != "NOTSET") return;
    const Integers pads = listOf(node, "pads", 2 * rank(), 0);
    before.assign(pads.begin(), pads.begin() + rank());
    after.assign(pads.begin() + rank(), pads.end());
  }

  // `least` is also the default.
  static Integers listOf(const Node& node, const char* name, int count, int64_t least) {
    Integers list = node.integers(name, Integers());
    if (list.empty()) list.assign(count, least);
    if (std::ssize(list) != count)
      node.fail("attribute '", name, "' needs ", count, " numbers, not ", list.size());
    for (const int64_t number : list)
      if (number < least || number > INT_MAX) node.fail("attribute '", name, "' cannot hold ", number);
    return list;
  }

  int rank() const { return static_cast<int>(sizes.size()); }
  bool padsToSame() const { return autoPad.starts_with("SAME"); }
  Expr span(int axis) const { return (sizes[axis] - 1) * dilations[axis] + 1; }

  // How many places it takes in an input of these spatial sizes.
  Shape positionsIn(Shape spatial) const {
    for (int axis = 0; axis < rank(); ++axis)
      spatial[axis] =
          max(floorDiv(before[axis] + spatial[axis] + after[axis] - span(axis), strides[axis]) + 1, 0);
    return spatial;
  }
  // In the padded input.
  Expr place(int axis, const Coordinates& position, const Coordinates& tap) const {
    return position[axis] * strides[axis] + tap[axis] * dilations[axis];
  }

  void sharePadding(int axis, const Expr& total) {
    before[axis] = autoPad == "SAME_UPPER" ? floorDiv(total, 2) : ceilDiv(total, 2);
    after[axis] = total - before[axis];
  }

  void fitTo(Value x) {
    for (int axis = 0; padsToSame() && axis < rank(); ++axis) {
      const Expr& size = x.size(axis + 2);
      sharePadding(axis, max(roundUp(size, strides[axis]) - strides[axis] + span(axis) - size, 0));
    }
  }

  Value padded(Value x, Scalar fill = 0) const {
    const auto withLeading = [](Shape amounts) {
      amounts.insert(amounts.begin(), 2, 0);
      return amounts;
    };
    return pad(x, withLeading(before), withLeading(after), fill);
  }
};

inline Shape spatialShape(Value x) { return {x.shape().begin() + 2, x.shape().end()}; }

inline Window filterWindow(const Node& node, Value filter) {
  if (const Integers stated = node.integers("kernel_shape", Integers()); !stated.empty())
    for (const auto [i, size] : llvm::enumerate(Window::listOf(node, "kernel_shape", filter.rank() - 2, 1)))
      node.graph().requireEqual(size, filter.size(i + 2), "attribute 'kernel_shape' does not fit the filter");
  return {node, spatialShape(filter)};
}

// Reads `x`, whose axes after the first two are spatial, at `coordinates`, which are in range. The result's
// first two axes are those of `x`, unless `images` picks from the first.
Value pixelsAt(Value x, const Shape& shape, const Values& coordinates, Value images = {});

}  // namespace planish::importer
