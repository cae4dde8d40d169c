// Computes elements of a fusion's tensors: follows index maps to the inputs, loads, and applies scalar
// bodies. Every emitter of every target reads its operands and finishes its results through this.
#pragma once

#include "targets/common/kernel.h"

namespace planish::codegen {

class Elements {
 public:
  // `lanes` says which elements each vector holds.
  explicit Elements(Kernel& kernel, Lanes lanes = {}) : kernel_(kernel), lanes_(std::move(lanes)) {}

  // Says what `tensor` is wherever it is read from now on: the hero's element, or a row's statistic.
  void provide(mlir::Value tensor, Val value);
  // Promises that no read falls in a pad's fill. See `Footprint`.
  void assumeNoPadding() { noPadding_ = true; }

  // In the compute type. A scalar if all lanes agree. What was read before and is still visible is reused.
  Val read(mlir::Value tensor, const Coordinates& at);
  // Only loads an element of an input, so that nothing waits for it until it is read.
  Val fetch(mlir::Value input, const Coordinates& at);
  // Stores an element of the fusion's result.
  void write(const Coordinates& at, Val value);
  // Likewise for a map's side results. They may overwrite inputs, so the result must have been read.
  void writeSideResults(const Coordinates& at);
  // Takes the hero's element `at` through the rest of the fusion and stores it.
  void finish(const Coordinates& at, Val heroValue);

  // Evaluates each side only for the lanes that take it.
  Val choose(std::span<const Expr> guards, const std::function<Val(Elements&)>& ifAllHold,
             const std::function<Val(Elements&)>& otherwise);

  // The same provided values, for other lanes.
  Elements with(Lanes lanes) const;

 private:
  Val compute(mlir::Operation* op, const Coordinates& at);
  Val readMap(ir::MapOp map, const Coordinates& at);
  Val readPad(ir::PadOp pad, const Coordinates& at);
  Val readGather(ir::GatherOp gather, const Coordinates& at);
  Val readConcat(ir::ConcatOp concat, Coordinates at, size_t firstPart, size_t endPart);

  Kernel& kernel_;
  Lanes lanes_;
  bool noPadding_ = false;
  llvm::DenseMap<mlir::Value, Val> provided_;
  using Cache = llvm::DenseMap<mlir::Value, std::vector<std::pair<Coordinates, Val>>>;
  Cache known_;
  Cache fetched_;
};

// What reading `tensor` at `at` touches, not counting what gathers and concatenations choose later.
struct Footprint {
  std::vector<ir::Access> inputs;
  std::vector<Expr> padGuards;  // with all of them non-negative, no fill is read
};
Footprint footprintOf(mlir::Value tensor, const Coordinates& at);

}  // namespace planish::codegen
