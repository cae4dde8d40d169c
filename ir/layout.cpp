#include "ir/layout.h"

#include <algorithm>

namespace planish::ir {
namespace {

std::vector<LayoutAxis> rowMajorAxes(size_t rank) {
  std::vector<LayoutAxis> axes(rank);
  for (int axis = 0; axis < static_cast<int>(rank); ++axis) axes[axis].axis = axis;
  return axes;
}

}  // namespace

Layout::Layout(std::vector<LayoutAxis> axes) {
  if (axes != rowMajorAxes(axes.size())) axes_ = std::move(axes);
}

Layout Layout::ordered(std::span<const int> order) {
  std::vector<LayoutAxis> axes;
  for (const int axis : order) axes.push_back({axis});
  return Layout(std::move(axes));
}

std::vector<LayoutAxis> Layout::axes(size_t rank) const { return isRowMajor() ? rowMajorAxes(rank) : axes_; }

std::vector<int> Layout::order(size_t rank) const {
  std::vector<int> order;
  for (const LayoutAxis& piece : axes(rank)) {
    std::erase(order, piece.axis);
    order.push_back(piece.axis);
  }
  return order;
}

Shape Layout::physicalShape(std::span<const Expr> shape) const {
  Shape physical;
  for (const LayoutAxis& piece : axes(shape.size()))
    physical.push_back(piece.extent != 0 ? piece.extent : ceilDiv(shape[piece.axis], piece.divisor));
  return physical;
}

bool Layout::hasPadding(std::span<const Expr> shape) const {
  return product(physicalShape(shape)) != product(shape);
}

Expr Layout::offset(std::span<const Expr> coordinates, std::span<const Expr> shape) const {
  Coordinates physical;
  for (const LayoutAxis& piece : axes(shape.size())) {
    const Expr scaled = floorDiv(coordinates[piece.axis], piece.divisor);
    physical.push_back(piece.extent != 0 ? mod(scaled, piece.extent) : scaled);
  }
  return linearize(physical, physicalShape(shape));
}

Coordinates Layout::logicalCoordinates(std::span<const Expr> physical, size_t rank) const {
  Coordinates logical(rank);
  size_t i = 0;
  for (const LayoutAxis& piece : axes(rank))
    logical[piece.axis] = logical[piece.axis] + physical[i++] * piece.divisor;
  return logical;
}

size_t hash_value(const Layout& layout) {
  size_t hash = 0;
  for (const LayoutAxis& piece : layout.axes_)
    hash = ((hash * 31 + piece.axis) * 31 + piece.divisor) * 31 + piece.extent;
  return hash;
}

}  // namespace planish::ir
