// Scans, sorts and scatters, as code for one line along the last axis. A target adds the loop over the lines.
#pragma once

#include "targets/common/elements.h"

namespace planish::codegen {

// One of the threads that share a line. It owns every `count`-th element of the result.
struct Sharer {
  Expr number = 0;
  Expr count = 1;
};

struct LineOptions {
  // If not, an earlier kernel has copied a scatter's source to its result.
  bool copiesSource = true;
  // A sort passes over this many elements at once when none of them can be among the best.
  int skimmedLanes = 1;
};

Val emptyTotal(Code& code, ir::ScanOp scan);
Val joinTotals(ir::ScanOp scan, Val a, Val b);
// A 64-bit integer that rises in the order of the sort. That of an element of up to 32 bits fits in as many.
Val rankOf(ir::SortOp sort, Val element);

class Lines {
 public:
  explicit Lines(const Fusion& fusion, LineOptions options = {}) : hero_(fusion.hero()), options_(options) {}

  // The hero's, without the last axis. Each sum of a segment is a line of its own.
  Shape shape() const;
  // Roughly, for one line.
  Expr steps() const;
  // The axis along which a vector can hold neighbouring lines, if that is how they lie in memory.
  std::optional<int> laneAxis() const;
  // Another, along which a scatter's lines all take the same updates.
  std::optional<int> bundleAxis() const;
  Expr mostSharers() const;
  std::string description() const;

  void emit(Kernel& kernel, const Coordinates& line, const Lanes& lanes, const Sharer& sharer = {}) const;
  // Applies a scatter's updates to `first` and the next lines along `bundleAxis`, in one pass over them.
  void emitBundle(Kernel& kernel, const Coordinates& first, const Lanes& lanes, int count) const;

 private:
  mlir::Operation* hero_;
  LineOptions options_;
};

}  // namespace planish::codegen
