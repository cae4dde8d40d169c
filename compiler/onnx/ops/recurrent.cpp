// Recurrent layers, as loops over time. What does not depend on the state is computed before the loop.
#include "compiler/onnx/ops/activation.h"
#include "compiler/onnx/ops/attention.h"

namespace planish::importer {
namespace {

// Both directions take their steps together. A state is [directions, batch, hidden].
class Layer {
 public:
  Layer(const Node& node, int gates, const std::vector<std::string>& usualActivations)
      : node_(node),
        direction_(node.choice("direction", {"forward", "reverse", "bidirectional"})),
        directions_(direction_ == "bidirectional" ? 2 : 1),
        gates_(gates),
        hidden_(node.has("hidden_size") ? node.integer("hidden_size") : node.input(2, 3, 3).size(2)),
        x_(swappedForLayout(widened(node.input(0, 3, 3)))) {
    requireShape(node.input(1), {directions_, gates * hidden_, x_.size(2)}, "the input's weights");
    requireShape(node.input(2), {directions_, gates * hidden_, hidden_}, "the state's weights");
    chooseActivations(usualActivations);
  }

  // The input's or the state's, as [directions, 1, gates * hidden].
  Value bias(int which) const { return parts(3, 2, gates_ * hidden_)[which]; }
  // An optional input with a row for each direction, which is `count` parts side by side.
  Values parts(size_t position, int count, const Expr& size) const {
    const Shape shape{directions_, count * size};
    const Value given = node_.optionalInput(position);
    if (given) requireShape(given, shape, "input '" + node_.inputName(position) + "'");
    return split(unsqueeze(given ? widened(given) : full(node_.graph(), shape, x_.dtype(), 0), {1}), 2,
                 Shape(count, size));
  }
  const Expr& hidden() const { return hidden_; }
  Value gate(Value x, int number) const { return slice(x, 2, number * hidden_, hidden_); }
  // The state's share of `count` gates.
  Value recurrence(Value state, int first, int count) const {
    return contraction(state,
                       moveAxis(slice(widened(node_.input(2)), 1, first * hidden_, count * hidden_), 1, 2));
  }

  Value activate(size_t which, Value x, bool clips = true) const {
    if (clips && node_.has("clip")) x = clip(x, -node_.real("clip"), node_.real("clip"));
    const Activation& first = activations_[which];
    const Activation& last = activations_[which + activations_.size() / directions_ * (directions_ - 1)];
    if (first.name == last.name && first.alpha == last.alpha && first.beta == last.beta) return first(x);
    return where(equal(positionsAlong(x, 0), 0), first(x), last(x));
  }

  // `step` gets the input's share of the gates, with `bias` added, and the states.
  Results run(int stateCount, Value bias, const std::function<Values(Value, const Values&)>& step) const {
    Graph& graph = node_.graph();
    const Expr steps = x_.size(0);
    const Expr batch = x_.size(1);
    const Expr width = gates_ * hidden_;
    const Shape stateShape{directions_, batch, hidden_};
    const Value weights = moveAxis(flatten(widened(node_.input(1)), 2), 0, 1);
    const Value projected = matmul(x_, weights) + reshape(bias, {directions_ * width});
    Values initial;
    for (int i = 0; i < stateCount; ++i) {
      const Value given = node_.optionalInput(5 + i);
      initial.push_back(given ? swappedForLayout(widened(node_.input(5 + i, 3, 3)))
                              : full(graph, stateShape, x_.dtype(), 0));
      requireShape(initial.back(), stateShape, "the initial state");
    }

    const Values results = loop(graph, steps, initial, [&](const Expr& counter, const Values& states) {
      const Value gates = view(projected, {directions_, batch, width}, [&](const Coordinates& at) {
        return Coordinates{timeOf(counter, at[0]), at[1], at[0] * width + at[2]};
      });
      Values next = step(gates, states);
      if (!node_.optionalInput(4)) return Iteration{next, {next[0]}};
      const Value times =
          iota(graph, {directions_, 1, 1}, [&](const Coordinates& at) { return timeOf(counter, at[0]); });
      const Value counts = less(times, alongAxis(cast(node_.input(4), DType::i64), gates, 1));
      const Value output = where(counts, next[0], 0);
      for (const auto [state, before] : llvm::zip(next, states)) state = where(counts, state, before);
      return Iteration{next, {output}};
    });

    const Value outputs = view(results.back(), {steps, directions_, batch, hidden_}, [&](Coordinates at) {
      at[0] = timeOf(at[0], at[1]);
      return at;
    });
    const DType dtype = node_.input(0).dtype();
    std::vector<Binding> all{cast(node_.flag("layout") ? moveAxis(outputs, 2, 0) : outputs, dtype)};
    for (const Value& state : llvm::drop_end(results)) all.emplace_back(cast(swappedForLayout(state), dtype));
    return all;
  }

 private:
  Value swappedForLayout(Value x) const { return node_.flag("layout") ? moveAxis(x, 0, 1) : x; }

  Expr timeOf(const Expr& step, const Expr& direction) const {
    const Expr reverses = direction_ == "reverse" ? 1 : direction_ == "forward" ? 0 : direction;
    return step + reverses * (x_.size(0) - 1 - 2 * step);
  }

  void chooseActivations(const std::vector<std::string>& usual) {
    const size_t count = usual.size() * directions_;
    const std::vector<std::string> names = node_.has("activations") ? node_.texts("activations") : usual;
    if (node_.has("activations") && names.size() < count) node_.fail("it needs ", count, " activations");
    // Only the activations that have a parameter use one up.
    std::array<size_t, 2> used{};
    const auto takeParameter = [&](const char* attribute, size_t& next, double& parameter) {
      if (node_.has(attribute) && next < node_.reals(attribute).size())
        parameter = node_.reals(attribute)[next++];
    };
    for (size_t i = 0; i < count; ++i) {
      Activation& activation = activations_.emplace_back(activationNamed(node_, names[i % names.size()]));
      if (activation.parameters > 0) takeParameter("activation_alpha", used[0], activation.alpha);
      if (activation.parameters > 1) takeParameter("activation_beta", used[1], activation.beta);
    }
  }

  const Node& node_;
  std::string_view direction_;
  int64_t directions_;
  int gates_;
  Expr hidden_;
  Value x_;  // [time, batch, size]
  std::vector<Activation> activations_;
};

Results importRnn(const Node& node) {
  const Layer layer(node, 1, {"Tanh"});
  return layer.run(1, layer.bias(0) + layer.bias(1), [&](Value input, const Values& states) {
    return Values{layer.activate(0, input + layer.recurrence(states[0], 0, 1))};
  });
}

Results importGru(const Node& node) {
  const Layer layer(node, 3, {"Sigmoid", "Tanh"});
  return layer.run(1, layer.bias(0), [&](Value input, const Values& states) {
    const bool resetsLast = node.flag("linear_before_reset");
    const Value h = states[0];
    const Value fromState = layer.recurrence(h, 0, resetsLast ? 3 : 2);
    const auto share = [&](int gate) {
      return layer.gate(fromState, gate) + layer.gate(layer.bias(1), gate);
    };
    const Value update = layer.activate(0, layer.gate(input, 0) + share(0));
    const Value reset = layer.activate(0, layer.gate(input, 1) + share(1));
    const Value memory =
        resetsLast ? reset * share(2) : layer.recurrence(reset * h, 2, 1) + layer.gate(layer.bias(1), 2);
    return Values{(1 - update) * layer.activate(1, layer.gate(input, 2) + memory) + update * h};
  });
}

Results importLstm(const Node& node) {
  const Layer layer(node, 4, {"Sigmoid", "Tanh", "Tanh"});
  return layer.run(2, layer.bias(0) + layer.bias(1), [&](Value input, const Values& states) {
    const Value sums = input + layer.recurrence(states[0], 0, 4);
    const auto gate = [&](int number, Value cell) {
      const Value sum = layer.gate(sums, number);
      return layer.activate(
          0, node.optionalInput(7) ? sum + layer.parts(7, 3, layer.hidden())[number] * cell : sum);
    };
    const Value admit = gate(0, states[1]);
    const Value keep = node.flag("input_forget") ? 1 - admit : gate(2, states[1]);
    const Value cell = keep * states[1] + admit * layer.activate(1, layer.gate(sums, 3));
    return Values{gate(1, cell) * layer.activate(2, cell, false), cell};
  });
}

// Its state is [batch, heads, key size, value size].
Results importLinearAttention(const Node& node) {
  Graph& graph = node.graph();
  const std::string_view rule = node.choice("update_rule", {"gated_delta", "linear", "gated", "delta"});
  const int64_t keyHeads = node.integer("kv_num_heads");
  const int64_t heads = node.integer("v_num_heads", 0) == 0 ? keyHeads : node.integer("v_num_heads");
  const auto read = [&](size_t position, int64_t count) {
    return splitHeads(widened(node.input(position, 3, 3)), count);
  };
  const int64_t queryHeads = node.integer("q_num_heads");
  const Value query = repeatHeads(read(0, queryHeads), std::max(heads, queryHeads));
  const Value key = repeatHeads(read(1, keyHeads), heads);
  const Value value = read(2, heads);
  const Expr& batch = query.size(0);
  const Expr& steps = query.size(2);
  requireShape(key, {batch, heads, steps, query.size(3)}, "the key");
  requireShape(value, {batch, heads, steps, value.size(3)}, "the value");
  const auto forEachStep = [&](Value x) { return broadcastTo(x, {batch, heads, steps, x.size(3)}); };
  const Value decay = rule.starts_with("gated") ? forEachStep(exp(read(4, heads))) : Value();
  const Value rate = rule.ends_with("delta")
                         ? forEachStep(unsqueeze(moveAxis(widened(node.input(5, 3, 3)), 2, 1), {3}))
                         : Value();
  const Shape shape{batch, heads, key.size(3), value.size(3)};
  const Value past = node.optionalInput(3) ? node.input(3) : full(graph, shape, node.input(0).dtype(), 0);
  requireShape(past, shape, "the past state");

  const Values results = loop(graph, steps, {widened(past)}, [&](const Expr& step, const Values& carried) {
    const auto now = [&](Value x) { return slice(x, 2, step, 1); };
    const auto column = [&](Value x) { return moveAxis(now(x), 2, 3); };
    const auto recall = [&](Value by, Value state) {
      return reduce(Reduction::sum, column(by) * state, {2}, true);
    };
    Value state = decay ? carried[0] * column(decay) : carried[0];
    state = state + column(key) * (rate ? now(rate) * (now(value) - recall(key, state)) : now(value));
    Iteration iteration{{state},
                        {recall(query, repeatHeads(state, query.size(1))) * attentionScale(node, query)}};
    if (node.wantsOutput(2)) iteration.collected.push_back(state);
    return iteration;
  });
  const auto overTime = [&](Value stack) { return moveAxis(slice(stack, 0, 0, steps), 0, 1); };
  return {cast(reshape(overTime(results[1]), {batch, steps, query.size(1) * value.size(3)}),
               node.input(0).dtype()),
          cast(results[0], past.dtype()),
          node.wantsOutput(2) ? cast(overTime(results[2]), past.dtype()) : Value()};
}

}  // namespace

Operators recurrentOperators() {
  return {
      {"GRU", 7, 6,
       "activation_alpha activation_beta activations clip direction hidden_size layout linear_before_reset",
       importGru},
      {"LSTM", 7, 8,
       "activation_alpha activation_beta activations clip direction hidden_size input_forget layout",
       importLstm},
      {"LinearAttention", 27, 6, "chunk_size kv_num_heads q_num_heads scale update_rule v_num_heads",
       importLinearAttention},
      {"RNN", 7, 6, "activation_alpha activation_beta activations clip direction hidden_size layout",
       importRnn},
  };
}

}  // namespace planish::importer
