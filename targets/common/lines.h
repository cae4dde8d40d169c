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

class Lines {
 public:
  explicit Lines(const Fusion& fusion, LineOptions options = {}) : hero_(fusion.hero()), options_(options) {}

  // The hero's, without the last axis.
  Shape shape() const;
  // Roughly, for one line.
  Expr steps() const;
  // The axis along which a vector can hold neighbouring lines, if that is how they lie in memory.
  std::optional<int> laneAxis() const;
  Expr mostSharers() const;
  std::string description() const;

  void emit(Kernel& kernel, const Coordinates& line, const Lanes& lanes, const Sharer& sharer = {}) const;

 private:
  mlir::Operation* hero_;
  LineOptions options_;
};

}  // namespace planish::codegen
