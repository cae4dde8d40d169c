// Attention and rotary position embedding.
#include "compiler/onnx/ops/attention.h"

#include <cmath>

namespace planish::importer {
namespace {

// As [batch, heads, tokens, size]. An input with three axes has its heads side by side in the last.
Value byHead(const Node& node, size_t position, const char* headCount) {
  const Value x = node.input(position, 3, 4);
  return x.rank() == 4 ? x : splitHeads(x, node.integer(headCount));
}

// Undoes `byHead` for the first input.
Value likeFirstInput(const Node& node, Value y) { return node.input(0).rank() == 4 ? y : joinHeads(y); }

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
  return allowed ? withPenalty(bias, allowed, query.dtype()) : bias;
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
  const double scale = node.has("scale") ? node.real("scale") : attentionScale(node, query);
  const double cap = node.real("softcap", 0);
  const Value keys = repeatHeads(key, query.size(1));
  const Value values = repeatHeads(value, query.size(1));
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

// The scores and the weights each pass through a subgraph, if there is one.
Results importFlexAttention(const Node& node) {
  const DType dtype = node.input(0).dtype();
  const Value query = node.input(0, 4, 4);
  const Value key = repeatHeads(node.input(1, 4, 4), query.size(1));
  const Value value = repeatHeads(node.input(2, 4, 4), query.size(1));
  const double scale = node.has("scale") ? node.real("scale") : attentionScale(node, query);
  if (!node.has("score_mod") && !node.has("prob_mod")) return attention(query, key, value, {}, scale, false);
  const DType wide = node.dtype("softmax_precision", widened(query).dtype());
  const auto modified = [&](const char* name, Value x) {
    if (!node.has(name)) return x;
    const Values results = tensorsOf(node, node.subgraph(name, {x}).items);
    if (results.size() != 1) node.fail("attribute '", name, "' must give one tensor");
    requireShape(results[0], x.shape(), toText("the result of '", name, "'"));
    return results[0];
  };
  const Value scores = cast(matmul(widened(query), moveAxis(widened(key), 2, 3)) * scale, wide);
  const Value weights = modified("prob_mod", softmax(modified("score_mod", scores), 3));
  return cast(matmul(weights, cast(value, wide)), dtype);
}

Results importRotaryEmbedding(const Node& node) {
  const Value x = byHead(node, 0, "num_heads");
  const int64_t stated = node.integer("rotary_embedding_dim", 0);
  const auto table = [&](size_t position) {
    const Value rows = node.optionalInput(3) ? take(node.input(position, 2, 2), node.input(3, 2, 2), 0)
                                             : node.input(position, 3, 3);
    node.graph().requireEqual(2 * rows.size(2), stated == 0 ? x.size(3) : stated,
                              "the tables do not have half the rotated size");
    return rows;
  };
  return likeFirstInput(node, rotated(x, table(1), table(2), node.flag("interleaved")));
}

}  // namespace

Value splitHeads(Value x, int64_t heads) {
  if (heads < 1) x.graph().fail("there cannot be ", heads, " heads");
  return moveAxis(reshape(x, {x.size(0), x.size(1), heads, floorDiv(x.size(2), heads)}), 2, 1);
}

Value joinHeads(Value x) { return reshape(moveAxis(x, 1, 2), {x.size(0), x.size(2), x.size(1) * x.size(3)}); }

Value repeatHeads(Value x, const Expr& heads) {
  const Expr group = floorDiv(heads, x.size(1));
  x.graph().requireEqual(group * x.size(1), heads, "the query's heads are not a multiple of the key's");
  return view(x, {x.size(0), heads, x.size(2), x.size(3)}, [&](Coordinates at) {
    at[1] = floorDiv(at[1], group);
    return at;
  });
}

double attentionScale(const Node& node, Value query) {
  if (const double stated = node.real("scale", 0); stated != 0) return stated;
  if (!query.size(3).isConstant()) node.fail("without attribute 'scale', the head size must be fixed");
  return 1 / std::sqrt(query.size(3).constantTerm());
}

Value withPenalty(Value bias, Value allowed, DType dtype) {
  const Value penalty = where(allowed, full(allowed.graph(), {}, dtype, 0), -INFINITY);
  return bias ? bias + penalty : penalty;
}

Value rotated(Value x, Value cosines, Value sines, bool interleaved) {
  const Expr& half = cosines.size(2);
  const std::vector<Value> parts = split(x, 3, {2 * half, x.size(3) - 2 * half});
  // The two numbers of a pair lie along this axis.
  const int pair = interleaved ? 4 : 3;
  Shape paired{x.size(0), x.size(1), x.size(2), half};
  paired.insert(paired.begin() + pair, 2);
  const Value pairs = reshape(parts[0], paired);
  const auto spread = [&](Value table) { return broadcastTo(unsqueeze(table, {1, pair}), paired); };
  const Value partner = slice(pairs, pair, 1, 2, -1);
  const Value turned = pairs * spread(cosines) +
                       where(equal(positionsAlong(pairs, pair), 0), -partner, partner) * spread(sines);
  return concat({reshape(turned, parts[0].shape()), parts[1]}, 3);
}

Operators attentionOperators() {
  return {
      {"Attention", 23, 7,
       "is_causal kv_num_heads left_window_size q_num_heads qk_matmul_output_mode right_window_size scale "
       "softcap softmax_precision",
       importAttention, "The softmax is in float32, or in float64 for float64 inputs"},
      {"RotaryEmbedding", 23, 4, "interleaved num_heads rotary_embedding_dim", importRotaryEmbedding},
      {"ai.onnx.preview.FlexAttention", 1, 3, "prob_mod scale score_mod softmax_precision",
       importFlexAttention},
  };
}

}  // namespace planish::importer
