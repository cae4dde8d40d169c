// Attention and rotary position embedding.
#include <cmath>

#include "compiler/onnx/operators.h"

namespace planish::importer {
namespace {

// As [batch, heads, tokens, size]. An input with three axes has its heads side by side in the last.
Value byHead(const Node& node, size_t position, const char* headCount) {
  const Value x = node.input(position, 3, 4);
  if (x.rank() == 4) return x;
  const int64_t heads = node.integer(headCount);
  if (heads < 1) node.fail("attribute '", headCount, "' cannot be ", heads);
  return moveAxis(reshape(x, {x.size(0), x.size(1), heads, floorDiv(x.size(2), heads)}), 2, 1);
}

// Undoes `byHead` for the first input.
Value likeFirstInput(const Node& node, Value y) {
  if (node.input(0).rank() == 4) return y;
  return reshape(moveAxis(y, 1, 2), {y.size(0), y.size(2), y.size(1) * y.size(3)});
}

// Repeats each head of `x` for the query heads that share it.
Value sharedAmong(Value x, const Expr& heads) {
  const Expr group = floorDiv(heads, x.size(1));
  x.graph().requireEqual(group * x.size(1), heads, "the query's heads are not a multiple of the key's");
  return view(x, {x.size(0), heads, x.size(2), x.size(3)}, [&](Coordinates at) {
    at[1] = floorDiv(at[1], group);
    return at;
  });
}

// What is added to the scores, in a shape that broadcasts to them. Null if nothing is.
Value biasOf(const Node& node, Value query, Value key, const Expr& pastTokens) {
  Graph& graph = node.graph();
  const Value rows = positionsAlong(query, 2);
  const Value columns = moveAxis(positionsAlong(key, 2), 0, 1);
  Value allowed;
  const auto restrict = [&](Value condition) { allowed = allowed ? allowed & condition : condition; };
  Value offset = scalarOf(graph, pastTokens);
  if (node.optionalInput(6)) {
    const Value lengths = alongAxis(node.input(6), query, 0);
    offset = lengths - scalarOf(graph, query.size(2));
    restrict(less(columns, lengths));
  }
  const Value ahead = columns - (rows + offset);
  if (node.flag("is_causal")) restrict(lessEqual(ahead, 0));
  if (const int64_t left = node.integer("left_window_size", -1); left >= 0) restrict(lessEqual(-left, ahead));
  if (const int64_t right = node.integer("right_window_size", -1); right >= 0)
    restrict(lessEqual(ahead, right));

  Value bias;
  if (node.optionalInput(3)) {
    const Value mask = node.input(3, 1, 4);
    graph.requireAtMost(mask.size(-1), key.size(2), "the mask is longer than the keys");
    Shape missing(mask.rank());
    missing.back() = key.size(2) - mask.size(-1);
    if (mask.dtype() == DType::boolean)
      restrict(pad(mask, Shape(mask.rank()), missing));
    else
      bias = pad(cast(mask, query.dtype()), Shape(mask.rank()), missing, -INFINITY);
  }
  if (!allowed) return bias;
  const Value penalty = where(allowed, full(graph, {}, query.dtype(), 0), -INFINITY);
  return bias ? bias + penalty : penalty;
}

Results importAttention(const Node& node) {
  const Value query = byHead(node, 0, "q_num_heads");
  Value key = byHead(node, 1, "kv_num_heads");
  Value value = byHead(node, 2, "kv_num_heads");
  Expr pastTokens = 0;
  if (node.optionalInput(4) || node.optionalInput(5)) {
    if (node.optionalInput(6)) node.fail("it cannot have both a past and the keys' lengths");
    pastTokens = node.input(4, 4, 4).size(2);
    key = concat({node.input(4), key}, 2);
    value = concat({node.input(5), value}, 2);
  }
  const auto headSize = query.size(3).asConstant();
  if (!headSize && !node.has("scale")) node.fail("without attribute 'scale', the head size must be fixed");
  const double scale = node.real("scale", 1 / std::sqrt(headSize.value_or(1)));
  const double cap = node.real("softcap", 0);
  const Value keys = sharedAmong(key, query.size(1));
  const Value values = sharedAmong(value, query.size(1));
  const Value bias = biasOf(node, query, key, pastTokens);
  // A query that may see no key gives zeros, while a NaN among the inputs stays one.
  const auto zeroWhereBlind = [&](Value x) {
    if (!node.optionalInput(3) && !node.optionalInput(6) && node.integer("left_window_size", -1) < 0)
      return x;
    const Value blind = equal(reduce(Reduction::maximum, bias, {-1}, true), -INFINITY);
    return where(broadcastTo(blind, x.shape()), 0, x);
  };
  if (cap <= 0 && !node.wantsOutput(3))
    return {likeFirstInput(node, zeroWhereBlind(attention(query, keys, values, bias, scale, false))), key,
            value, Value()};

  const Value scores = matmul(widened(query), moveAxis(widened(keys), 2, 3)) * scale;
  const Value capped = cap > 0 ? tanh(scores / cap) * cap : scores;
  const Value biased = bias ? capped + broadcastTo(widened(bias), scores.shape()) : capped;
  const Value weights = zeroWhereBlind(softmax(biased, -1));
  const int64_t mode = node.integer("qk_matmul_output_mode", 0);
  if (mode < 0 || mode > 3) node.fail("attribute 'qk_matmul_output_mode' cannot be ", mode);
  const std::array stages{scores, capped, biased, weights};
  return {likeFirstInput(node, cast(matmul(weights, widened(values)), query.dtype())), key, value,
          cast(stages[mode], query.dtype())};
}

Results importRotaryEmbedding(const Node& node) {
  const Value x = byHead(node, 0, "num_heads");
  const int64_t stated = node.integer("rotary_embedding_dim", 0);
  const Expr turned = stated == 0 ? x.size(3) : stated;
  const Expr half = floorDiv(turned, 2);
  const std::vector<Value> parts = split(x, 3, {turned, x.size(3) - turned});
  // The two numbers of a pair lie along this axis.
  const int pair = node.flag("interleaved") ? 4 : 3;
  Shape paired{x.size(0), x.size(1), x.size(2), half};
  paired.insert(paired.begin() + pair, 2);
  const Value pairs = reshape(parts[0], paired);
  const auto table = [&](size_t position) {
    const Value rows = node.optionalInput(3) ? take(node.input(position, 2, 2), node.input(3, 2, 2), 0)
                                             : node.input(position, 3, 3);
    node.graph().requireEqual(rows.size(2), half, "the tables do not have half the rotated size");
    return broadcastTo(unsqueeze(rows, {1, pair}), paired);
  };
  const Value partner = slice(pairs, pair, 1, 2, -1);
  const Value rotated =
      pairs * table(1) + where(equal(positionsAlong(pairs, pair), 0), -partner, partner) * table(2);
  return likeFirstInput(node, concat({reshape(rotated, parts[0].shape()), parts[1]}, 3));
}

}  // namespace

Operators attentionOperators() {
  return {
      {"Attention", 23, 7,
       "is_causal kv_num_heads left_window_size q_num_heads qk_matmul_output_mode right_window_size scale "
       "softcap softmax_precision",
       importAttention, "The softmax is in float32, or in float64 for float64 inputs"},
      {"RotaryEmbedding", 23, 4, "interleaved num_heads rotary_embedding_dim", importRotaryEmbedding},
  };
}

}  // namespace planish::importer
