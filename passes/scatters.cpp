#include "passes/scatters.h"

#include "passes/long_work.h"

namespace planish::passes {

using ir::Coordinates;
using ir::Expr;
using ir::Reduction;
using ir::Shape;
using ir::Value;

Value withCheckedLength(Value x, const Expr& length) {
  if (ir::provablyAtMost(length, INT32_MAX)) return x;
  return x + zeroOrFault(lessEqual(fromElements(x.graph(), {}, {length}), INT32_MAX),
                         "it takes fewer than 2^31 elements along its axis");
}

Value filledLike(Value x, const Expr& length, DType dtype) {
  Shape shape = x.shape();
  shape.back() = length;
  return full(x.graph(), shape, dtype, 0);
}

Value pick(Value x, Value positions) {
  int axis = x.rank() - 1;
  while (axis > 0 && positions.size(axis - 1) == 1) --axis;
  const Value rows = moveAxis(x, -1, axis);
  Shape shape = rows.shape();
  shape[axis] = positions.size(-1);
  return moveAxis(gather(rows, shape, std::identity(), {moveAxis(positions, -1, axis)}, {axis}), axis, -1);
}

Value pickNumbered(Value x, Value numbers) {
  Shape before(x.rank());
  before.back() = 1;
  return pick(pad(x, before, Shape(x.rank())), numbers);
}

Value lastUpdates(Value positions, const Expr& places) {
  ir::Graph& graph = positions.graph();
  // A cast of an int64 iota would be stored as a constant.
  const Value numbers = graph.create<ir::IotaOp>(positions.shape(), DType::i32,
                                                 Coordinates{Expr::index(positions.rank() - 1) + 1});
  return scatter(filledLike(positions, places, DType::i32), -1,
                 withCheckedLength(cast(positions, DType::i64), positions.size(-1)), numbers,
                 Reduction::maximum);
}

Value asGather(Value x, Value positions, Value updates) {
  const Value last = lastUpdates(positions, x.size(-1));
  return where(equal(broadcastTo(last, x.shape()), 0), x, pickNumbered(updates, last));
}

bool movesRows(Value positions, Value updates) {
  const ir::Graph& graph = updates.graph();
  return 4 * expected(graph, product(positions.shape())) < expected(graph, product(updates.shape()));
}

}  // namespace planish::passes
