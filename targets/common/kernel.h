// The body of one kernel function: its buffers, its sizes, and the values of its index expressions.
#pragma once

#include <map>

#include "ir/index_maps.h"
#include "targets/common/code.h"

namespace planish::codegen {

using ir::Coordinates;
using ir::Expr;
using ir::Shape;

// The parts of a fusion that emitters ask for.
class Fusion {
 public:
  explicit Fusion(ir::FusionOp op, int scheduleRank = 0) : op_(op), scheduleRank_(scheduleRank) {}

  ir::FusionOp op() const { return op_; }
  mlir::Block& body() const { return *op().getBody(); }
  mlir::Value result() const { return body().getTerminator()->getOperand(0); }
  // What a map stores: the result, or a scatter's source, which its updates then change.
  mlir::Value mapped() const;
  // The contraction, attention or reduce; for a row program, the last operation of its decomposition, which
  // has the rows' shape. Null for a plain map.
  mlir::Operation* hero() const;
  bool isRowProgram() const;
  // A row program's statistics, in the order in which they depend on each other.
  std::vector<ir::ReduceOp> reductions() const;
  // Where the element `at` of the hero ends up in the result.
  Coordinates resultCoordinates(Coordinates at) const;
  // Whether `root`, an argument of the body, is a constant of the program.
  bool isConstant(mlir::Value root) const;
  // Which of its schedules to take, counting from the one that is expected to be fastest.
  int scheduleRank() const { return scheduleRank_; }

 private:
  ir::FusionOp op_;
  int scheduleRank_;
};

// The elements that one vector holds. Coordinates mention `index` to say how they differ from lane to lane.
struct Lanes {
  int count = 1;
  Expr index = 0;
  Val mask;  // null for all lanes; otherwise at least one is on
};

class Kernel : public Code {
 public:
  struct Arguments {
    Vals buffers;  // the fusion's inputs, then its result
    Val sizes;
    Val status;
    int64_t bufferAlignment = 1;
    // Whether nothing writes the inputs from the moment the kernel starts. Constants are always so.
    bool inputsAreSettled = true;
  };

  // `indexBits` is 64, or 32 if every offset and size is known to fit.
  Kernel(Fusion fusion, int indexBits);
  // Call with the builder at the start of the function.
  void begin(const Arguments& arguments);

  const Fusion& fusion() const { return fusion_; }
  mlir::Type indexType() { return integerType(indexBits_); }
  // Of an argument of the fusion's body.
  Pointer input(mlir::Value root) const {
    return buffers_[mlir::cast<mlir::BlockArgument>(root).getArgNumber()];
  }
  Pointer output() const { return buffers_.back(); }

  // A new index that has this value, which lies in [0, extent).
  Expr bind(Val value, const Expr& extent);
  Lanes makeLanes(int count);
  // A scalar, or a vector if the expression differs from lane to lane.
  Val value(const Expr& e);
  bool variesByLane(const Expr& e) const;
  // `base + offset`, keeping the constant part as a displacement and what is known of alignment.
  Pointer at(const Pointer& base, const Expr& offset);
  // Loads or stores each lane at its own offset, with one instruction where the offsets are consecutive.
  Val load(const Pointer& base, const Expr& offset, const Lanes& lanes);
  void store(const Pointer& base, const Expr& offset, Val value, const Lanes& lanes);
  // Whether all of `guards` are non-negative. A scalar if that is the same for all lanes. Null for no guards.
  Val allHold(std::span<const Expr> guards, const Lanes& lanes = {});

  // Over [0, extent), or [begin, end) within it.
  void forEach(const Expr& extent, const std::function<void(const Expr&)>& body);
  void forEach(const Expr& begin, const Expr& end, const Expr& extent,
               const std::function<void(const Expr&)>& body);
  Vals fold(const Expr& extent, const Vals& initial,
            const std::function<Vals(const Expr&, const Vals&)>& body);
  // Runs `body` if `guard` is non-negative, deciding while compiling where it can.
  void when(const Expr& guard, const std::function<void()>& body,
            const std::function<void()>& otherwise = {});

  // Sets the status word to the fault that `op` carries, if `happened` in any active lane.
  void reportFault(mlir::Operation* op, Val happened, const Lanes& lanes);

 private:
  Val atomValue(const ir::Atom& atom);
  Val quotient(const Expr& dividend, const Expr& divisor);
  // Runs `consecutive` where the offsets are so, and `scattered` otherwise, if need be choosing at run time.
  Vals access(const Pointer& base, const Expr& offset, const Lanes& lanes,
              const std::function<Vals(Pointer)>& use);

  Fusion fusion_;
  int indexBits_;
  std::vector<Pointer> buffers_;
  Pointer sizes_;
  Pointer status_;
  mlir::Operation* entry_ = nullptr;
  std::map<int, Val> symbols_;
  Vals indices_;
  std::map<Expr, Val, ir::ExprOrder> known_;
};

}  // namespace planish::codegen
