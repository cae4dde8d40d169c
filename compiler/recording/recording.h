// A finished recording, and its specialisation to the sizes that it is called with.
#pragma once

#include <mutex>
#include <set>

#include "compiler/recording/recorder.h"
#include "compiler/source.h"
#include "planish/jit.h"

namespace planish {

// The sizes of all axes of all arguments, one after another.
using AxisSizes = std::vector<int64_t>;
AxisSizes axisSizesOf(std::span<const JitArgument> arguments);

// What the calls so far have in common. An entry is a size, or `~axis` for a size that varies and equals that
// axis's, which is the first of its kind.
class SizePattern {
 public:
  SizePattern() = default;
  explicit SizePattern(std::vector<int64_t> entries) : entries_(std::move(entries)) {}

  // The most specific pattern that covers this one and `sizes` too.
  SizePattern widened(const AxisSizes& sizes) const;
  bool matches(std::span<const JitArgument> arguments) const;
  const std::vector<int64_t>& entries() const { return entries_; }

 private:
  std::vector<int64_t> entries_;
};

class Recording::Impl {
 public:
  // The axes that `isSymbolic` names are symbols, if the function allows that.
  static std::shared_ptr<const Impl> record(const JitBody& body, std::span<const JitArgument> examples,
                                            std::vector<bool> isSymbolic);
  // With many axes, as a network's parameters have, symbols make recording slow.
  static bool startsSymbolic(const AxisSizes& sizes) { return sizes.size() <= 32; }

  // Expressions of the symbols that must all be 0.
  const std::vector<ir::Expr>& conditions() const { return conditions_; }
  bool satisfies(std::span<const ir::Expr> conditions, const AxisSizes& sizes) const;
  bool accepts(const AxisSizes& sizes) const;

  // With the sizes that the recording fixed.
  SizePattern narrowed(const SizePattern& pattern) const;
  // A value for each of the inputs' symbols.
  ir::Shape symbolsFor(const SizePattern& pattern) const;
  ir::Shape symbolsFor(const std::map<std::string, std::vector<int64_t>>& shapes) const;
  // `sizes` are those to expect, if not the recorded call's.
  Source source(const ir::Shape& symbols, const AxisSizes& sizes = {}) const;
  std::string text() const;
  std::set<DType> dtypes() const;
  int64_t label() const { return label_; }

 private:
  void recordOnce(const JitBody& body, std::span<const JitArgument> examples,
                  const std::vector<bool>& isSymbolic);
  void finish(const std::vector<SizeGuard>& guards);

  std::unique_ptr<ir::Graph> graph_ = std::make_unique<ir::Graph>();
  std::vector<ir::Block> blocks_;
  SizePattern recorded_;
  std::vector<size_t> axisOfSymbol_;
  std::vector<ir::Expr> conditions_;
  std::vector<ir::Expr> innerConditions_;  // of branches and loops
  int64_t label_ = 0;
  // Compiles share the graph's MLIR context.
  mutable std::mutex mutex_;
};

}  // namespace planish
