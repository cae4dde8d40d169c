// The operators that ONNX Runtime's optimiser and model builder write in place of several standard ones.
#include "compiler/onnx/ops/activation.h"
#include "compiler/onnx/ops/attention.h"

namespace planish::importer {
namespace {

Value plusInput(const Node& node, Value x, size_t position) {
  return node.optionalInput(position) ? x + node.input(position) : x;
}

Value normalized(const Node& node, Value x, size_t scale, bool centered) {
  const Value y = normalize(x, -1, node.real("epsilon", 1e-12F), centered) * node.input(scale);
  return centered ? plusInput(node, y, scale + 1) : y;
}

template <bool Centered>
Results importSkipNormalization(const Node& node) {
  if (node.wantsOutput(1) || node.wantsOutput(2)) node.fail("the statistics for training are not supported");
  const Value sum = plusInput(node, node.input(0), Centered ? 4 : 3) + node.input(1);
  return {normalized(node, sum, 2, Centered), Value(), Value(), sum};
}

Results importEmbedLayerNormalization(const Node& node) {
  const Value words = node.input(0, 2, 2);
  const Value positions = node.optionalInput(8) ? node.input(8) : positionsAlong(words, 1);
  Value sum = take(node.input(2, 2, 2), words, 0) + take(node.input(3, 2, 2), positions, 0);
  if (node.optionalInput(1)) sum = sum + take(node.input(4, 2, 2), node.input(1), 0);
  const Value mask = node.optionalInput(7) ? node.input(7, 2, 2) : fullLike(words, 0);
  return {normalized(node, sum, 5, true), reduce(Reduction::sum, cast(equal(mask, 1), DType::i32), {1}), sum};
}

Results importFusedMatMul(const Node& node) {
  const auto operand = [&](size_t position, const std::string& letter) {
    Value x = node.input(position);
    if (node.flag("transBatch" + letter)) x = moveAxis(x, 0, -2);
    return node.flag("trans" + letter) && x.rank() > 1 ? moveAxis(x, -1, -2) : x;
  };
  return matmul(operand(0, "A"), operand(1, "B")) * node.real("alpha", 1);
}

// What the standard operator gives for this node.
Value asStandard(const Node& node, std::string_view name) {
  return std::get<Value>(operatorTable().at(name).import(node).items[0]);
}

Value activated(const Node& node, Value x) {
  if (!node.has("activation")) return x;
  Activation activation = activationNamed(node, node.text("activation"));
  const std::vector<float> listed =
      node.has("activation_params") ? node.reals("activation_params") : std::vector<float>();
  activation.alpha = !listed.empty() ? listed[0] : node.real("activation_alpha", activation.alpha);
  activation.beta = listed.size() > 1 ? listed[1] : node.real("activation_beta", activation.beta);
  return activation(x);
}

Results importFusedConv(const Node& node) {
  return activated(node, plusInput(node, asStandard(node, "Conv"), 3));
}

Results importFusedGemm(const Node& node) { return activated(node, asStandard(node, "Gemm")); }

Results importRotaryEmbedding(const Node& node) {
  const Value input = node.input(0, 3, 4);
  const Expr pairs = node.input(2, 2, 2).size(1);
  if (node.real("scale", 1) != 1 || node.flag("is_packed_batching"))
    node.fail("a scale and packed batches are not supported");
  if (const int64_t stated = node.integer("rotary_embedding_dim", 0); stated != 0)
    node.graph().requireEqual(2 * pairs, stated, "the tables do not have half the rotated size");
  const int64_t heads = node.integer("num_heads", 0);
  const Value x =
      input.rank() == 4
          ? input
          : splitHeads(input,
                       heads != 0 ? heads : floorDiv(input.size(2), 2 * pairs).asConstant().value_or(0));
  // A single number is the first token's position.
  const Value positions = node.input(1).rank() == 2
                              ? node.input(1)
                              : reshape(node.input(1), {1, 1}) + countTo(node.graph(), x.size(2));
  const Value y = rotated(x, take(node.input(2), positions, 0), take(node.input(3, 2, 2), positions, 0),
                          node.flag("interleaved"));
  return input.rank() == 4 ? y : joinHeads(y);
}

// [queries, keys]: how far each key lies after the query, which follows `past` tokens.
Value keysAhead(Value query, Value key, const Expr& past) {
  return iota(query.graph(), {query.size(2), key.size(2)},
              [&](const Coordinates& at) { return at[1] - at[0] - past; });
}

// Which keys are not padding, in a shape that broadcasts to the scores.
Value unpaddedKeys(const Node& node, size_t position, Value key) {
  const Value mask = cast(node.input(position, 1, 3), DType::i64);
  if (mask.rank() > 1) return less(0, unsqueeze(mask, mask.rank() == 2 ? Integers{1, 2} : Integers{1}));
  // Where each row's keys end, and then perhaps where they start.
  const Expr& batch = key.size(0);
  node.graph().requireEqual(min(mask.size(0), 2 * batch), max(roundUp(mask.size(0), max(batch, 1)), batch),
                            "the mask needs one or two numbers for each row");
  const Values bounds =
      split(reshape(pad(mask, {0}, {2 * batch - mask.size(0)}), {2 * batch, 1, 1, 1}), 0, {batch, batch});
  const Value columns = countTo(node.graph(), key.size(2));
  return less(columns, bounds[0]) & lessEqual(bounds[1], columns);
}

// For Attention and MultiHeadAttention. The bias is input 5 of both.
Value maskedAttention(const Node& node, Value query, Value key, Value value, const Expr& past, size_t mask) {
  Value bias = node.optionalInput(5);
  if (node.optionalInput(mask)) {
    const Value penalty = where(unpaddedKeys(node, mask, key), full(node.graph(), {}, query.dtype(), 0),
                                node.real("mask_filter_value", -10000));
    bias = bias ? bias + penalty : penalty;
  }
  if (node.flag("unidirectional")) {
    // A single query sees every key.
    const Expr seen = past + isEqual(query.size(2), 1) * key.size(2);
    bias = withPenalty(bias, lessEqual(keysAhead(query, key, seen), 0), query.dtype());
  }
  return joinHeads(attention(query, key, value, bias, attentionScale(node, query), false));
}

Results importAttention(const Node& node) {
  if (node.flag("do_rotary") || node.flag("past_present_share_buffer"))
    node.fail("`do_rotary` and a shared buffer are not supported");
  const Value projected = plusInput(node, matmul(node.input(0, 3, 3), node.input(1, 2, 2)), 2);
  const Integers stated = node.integers("qkv_hidden_sizes", Integers());
  if (!stated.empty() && stated.size() != 3) node.fail("attribute 'qkv_hidden_sizes' needs 3 numbers");
  Values parts =
      split(projected, 2,
            stated.empty() ? Shape(3, floorDiv(projected.size(2), 3)) : Shape(stated.begin(), stated.end()));
  for (Value& part : parts) part = splitHeads(part, node.integer("num_heads"));
  Expr pastTokens = 0;
  if (node.optionalInput(4)) {
    const Values past = split(node.input(4, 5, 5), 0, {1, 1});
    pastTokens = past[0].size(3);
    for (const int i : {0, 1}) parts[i + 1] = concat({squeeze(past[i], {0}), parts[i + 1]}, 2);
  }
  return {maskedAttention(node, parts[0], parts[1], parts[2], pastTokens, 3),
          node.wantsOutput(1) ? concat({unsqueeze(parts[1], {0}), unsqueeze(parts[2], {0})}, 0) : Value()};
}

Results importMultiHeadAttention(const Node& node) {
  if (node.optionalInput(8) || node.optionalInput(9) || node.wantsOutput(3))
    node.fail("a shared buffer and the scores as an output are not supported");
  Values parts;
  Expr start = 0;
  for (size_t position = 0; position < 3; ++position) {
    Value x = node.input(position, 3, position == 0 ? 3 : 4);
    // With four axes they were projected in an earlier step, bias and all.
    if (x.rank() == 3 && node.optionalInput(3)) {
      node.graph().requireAtMost(start + x.size(2), node.input(3, 1, 1).size(0), "the bias is too short");
      x = x + slice(node.input(3), 0, start, x.size(2));
      start = start + x.size(2);
    }
    if (x.rank() == 3) x = splitHeads(x, node.integer("num_heads"));
    parts.push_back(position > 0 && node.optionalInput(6) ? concat({node.input(5 + position), x}, 2) : x);
  }
  const Expr pastTokens = node.optionalInput(6) ? node.input(6).size(2) : 0;
  return {maskedAttention(node, parts[0], parts[1], parts[2], pastTokens, 4), parts[1], parts[2]};
}

// With capped scores, or an extra score that takes a share of the softmax and has no value.
Value unusualAttention(const Node& node, Value query, Value key, Value value, Value bias) {
  Value scores = matmul(widened(query), moveAxis(widened(key), 2, 3)) * attentionScale(node, query);
  if (const double cap = node.real("softcap", 0); cap > 0) scores = tanh(scores / cap) * cap;
  scores = scores + widened(bias);
  if (node.optionalInput(11) || node.integer("smooth_softmax", 0) == 1) {
    const Value first = slice(scores, 3, 0, 1);
    const Value sink =
        node.optionalInput(11) ? alongAxis(widened(node.input(11)), first, 1) : fullLike(first, 0);
    scores = concat({scores, broadcastTo(sink, first.shape())}, 3);
  }
  return cast(matmul(slice(softmax(scores, 3), 3, 0, key.size(2)), widened(value)), query.dtype());
}

bool isState(Value x) {
  auto input = x.definedBy<InputOp>();
  return input && input->hasAttr(kVariableAttribute) && input.getPosition() < x.graph().states().size();
}

// `all` has `pastTokens` positions and then the new ones, which move to each row's `start`. Zeros fill the
// room.
Value withoutGaps(Value all, const Expr& pastTokens, Value start, const Expr& room) {
  Graph& graph = all.graph();
  const Value place = unsqueeze(countTo(graph, room), {1});
  const Value first = unsqueeze(start, {2, 3});
  const Value source = where(less(place, first), place, place - first + scalarOf(graph, pastTokens));
  const Value end = scalarOf(graph, all.size(2));
  const Value moved = gather(all, {all.size(0), all.size(1), room, all.size(3)},
                             [](const Coordinates& at) { return Coordinates{at[0], at[1], 0, at[3]}; },
                             {minimum(source, end - 1)}, {2});
  return where(less(source, end), moved, 0);
}

Results importGroupQueryAttention(const Node& node) {
  Graph& graph = node.graph();
  if (node.wantsOutput(3)) node.fail("the scores as an output are not supported");
  const int64_t heads = node.integer("num_heads");
  const int64_t keyHeads = node.integer("kv_num_heads");
  const auto read = [&](size_t position, int64_t count) {
    return splitHeads(node.input(position, 3, 3), count);
  };
  Values parts = node.optionalInput(1) ? Values{read(0, heads), read(1, keyHeads), read(2, keyHeads)}
                                       : split(read(0, heads + 2 * keyHeads), 1, {heads, keyHeads, keyHeads});
  const Expr tokens = parts[0].size(2);
  const Expr pastTokens = node.optionalInput(3) ? node.input(3, 4, 4).size(2) : 0;
  const Value lengths = cast(reshape(node.input(5), {parts[0].size(0), 1}), DType::i64) + 1;
  const Value total = cast(reshape(node.input(6), {}), DType::i64);
  const Value added = scalarOf(graph, tokens);
  const Value past = scalarOf(graph, pastTokens);
  // Where each row's new tokens go. The rows of a first prompt may end in padding.
  Value start = where(equal(total, added), fullLike(lengths, 0), lengths - added);
  const bool appends = !node.optionalInput(3) || isState(node.input(3));
  if (appends) {
    start = past + zeroOrFault(equal(total, past + added) & equal(start, past),
                               "the past must hold the earlier tokens of each row, and no padding");
  } else {
    start = start + zeroOrFault(lessEqual(0, start) & lessEqual(start, past) & lessEqual(lengths, total) &
                                    lessEqual(added, total),
                                "a row's length does not fit the past and the total");
  }
  if (node.flag("do_rotary")) {
    const Value positions = node.optionalInput(9) ? node.input(9, 2, 2) : start + countTo(graph, tokens);
    for (const int i : {0, 1})
      parts[i] = rotated(parts[i], take(node.input(7, 2, 2), positions, 0),
                         take(node.input(8, 2, 2), positions, 0), node.flag("rotary_interleaved"));
  }
  if (node.optionalInput(3)) {
    const Expr room = appends ? 0 : max(node.sizeInput(6), pastTokens);
    for (const int i : {1, 2}) {
      const Value all = concat({node.input(2 + i), parts[i]}, 2);
      parts[i] = appends ? all : withoutGaps(all, pastTokens, start, room);
    }
  }

  const Value query = parts[0];
  const Value ahead = keysAhead(query, parts[1], 0) - unsqueeze(start, {2, 3});
  const int64_t window = node.integer("local_window_size", -1);
  const Value allowed = window < 0 ? lessEqual(ahead, 0) : lessEqual(ahead, 0) & less(-window, ahead);
  const Value bias = withPenalty(node.optionalInput(10), allowed, query.dtype());
  const Value keys = repeatHeads(parts[1], heads);
  const Value values = repeatHeads(parts[2], heads);
  const bool isUsual =
      node.real("softcap", 0) <= 0 && node.integer("smooth_softmax", 0) != 1 && !node.optionalInput(11);
  return {joinHeads(isUsual ? attention(query, keys, values, bias, attentionScale(node, query), false)
                            : unusualAttention(node, query, keys, values, bias)),
          parts[1], parts[2]};
}

}  // namespace

Operators fusedOperators() {
  return {
      {"com.microsoft.Attention", 1, 6,
       "do_rotary mask_filter_value num_heads past_present_share_buffer qkv_hidden_sizes "
       "rotary_embedding_dim scale unidirectional",
       importAttention, "Not with `do_rotary` or a shared buffer"},
      {"com.microsoft.BiasGelu", 1, 2, "",
       [](const Node& node) -> Results { return gelu(node.input(0) + node.input(1)); }},
      {"com.microsoft.EmbedLayerNormalization", 1, 9, "epsilon mask_index_type",
       importEmbedLayerNormalization},
      {"com.microsoft.FastGelu", 1, 2, "",
       [](const Node& node) -> Results { return geluTanh(plusInput(node, node.input(0), 1)); }},
      {"com.microsoft.FusedConv", 1, 4,
       "activation activation_params auto_pad dilations group kernel_shape pads strides", importFusedConv},
      {"com.microsoft.FusedGemm", 1, 3,
       "activation activation_alpha activation_beta alpha beta transA transB", importFusedGemm},
      {"com.microsoft.FusedMatMul", 1, 2, "alpha transA transB transBatchA transBatchB", importFusedMatMul},
      {"com.microsoft.Gelu", 1, 1, "", [](const Node& node) -> Results { return gelu(node.input(0)); }},
      {"com.microsoft.GroupQueryAttention", 1, 12,
       "do_rotary kv_num_heads local_window_size num_heads qk_output rotary_interleaved scale smooth_softmax "
       "softcap",
       importGroupQueryAttention, "A past that is bound as state has no padding"},
      {"com.microsoft.MultiHeadAttention", 1, 10, "mask_filter_value num_heads scale unidirectional",
       importMultiHeadAttention, "Not with packed inputs or a shared buffer"},
      {"com.microsoft.QuickGelu", 1, 1, "alpha",
       [](const Node& node) -> Results {
         return node.input(0) * sigmoid(node.input(0) * node.real("alpha", 1.702F));
       }},
      {"com.microsoft.RotaryEmbedding", 1, 4,
       "interleaved is_packed_batching num_heads rotary_embedding_dim scale", importRotaryEmbedding,
       "Not with a scale or packed batches"},
      {"com.microsoft.SkipLayerNormalization", 1, 5, "epsilon", importSkipNormalization<true>},
      {"com.microsoft.SkipSimplifiedLayerNormalization", 1, 4, "epsilon", importSkipNormalization<false>},
  };
}

}  // namespace planish::importer
