// Scans, sorts and scatters: the rewrites that make them parallel, and their kernels.
#pragma once

#include "ir/graph.h"
#include "targets/gpu/plan.h"

namespace planish::gpu {

// Rewrites scans and scatters into those that have the kernels below, with work for every multiprocessor.
void spreadLines(ir::Graph& graph, const Hardware& hardware);

// For any scan, sort or scatter. What has none of the other kernels takes its steps in order.
std::vector<Plan> planLines(const Fusion& fusion, const Hardware& hardware);

Plan planScan(const Fusion& fusion, const Hardware& hardware);
std::vector<Plan> planSort(const Fusion& fusion, const Hardware& hardware);

// Whether atomic instructions can apply its updates. They are integers, so their order makes no difference.
bool isAtomic(ir::ScatterOp scatter);

// Which lines of a scatter that adds floats one block sums in its shared memory.
struct SharedSums {
  // The block has all of a short axis whose lines have the same positions,
  std::optional<int> channelAxis;
  int channels = 1;
  // and a part of one whose lines have the same updates.
  std::optional<int> columnAxis;
  int columns = 1;
  int bytes = 0;
  // Of blocks, along the other axes.
  Shape grid;

  static constexpr int64_t kMostUpdates = 1 << 20;

  // Nothing if a line does not fit.
  static std::optional<SharedSums> of(ir::ScatterOp scatter, const Hardware& hardware);
  // Its lines must be sure to have no more than `kMostUpdates`.
  Plan plan(ir::ScatterOp scatter, const Hardware& hardware) const;
};

// The fields of a float32 or a float64.
struct FloatFormat {
  explicit FloatFormat(DType dtype)
      : bits(dtype == DType::f64 ? 64 : 32), fraction(bits == 64 ? 52 : 23), bias(bits == 64 ? 1023 : 127) {}

  // The exponent of infinity and NaN.
  int notFinite() const { return 2 * bias + 1; }

  int bits;
  int fraction;
  int bias;
};

// What is not finite is summed as a count of each infinity, in the two halves of 64 bits. NaN counts as both.
inline constexpr int64_t kPlusInfinity = 1;
inline constexpr int64_t kMinusInfinity = int64_t{1} << 32;

inline Coordinates along(Coordinates line, const Expr& position) {
  line.push_back(position);
  return line;
}

}  // namespace planish::gpu
