#include "planish/transforms.h"

#include "compiler/recording/recorder.h"
#include "passes/transforms.h"

namespace planish {
namespace {

using ir::Value;
using ir::Values;

Value truthOf(const Recorder& recorder, const Array& condition) {
  ir::Graph& graph = recorder.graph();
  const Value x = recorder(condition);
  graph.requireEqual(product(x.shape()), 1,
                     toText("the condition ", condition.typeText(), " must be one element"));
  return cast(ir::reshape(x, {}), DType::boolean);
}

// Under vmap, items may take different sides.
Arrays selectSides(const Array& condition, const Arrays& first, const Arrays& second) {
  if (first.size() != second.size())
    fail("cond: its sides give ", first.size(), " and ", second.size(), " arrays");
  Arrays results;
  for (const auto [a, b] : llvm::zip(first, second)) results.push_back(where(condition, a, b));
  return results;
}

Values shapedLike(const Recorder& recorder, const Arrays& next, const Arrays& carried) {
  ir::Graph& graph = recorder.graph();
  if (next.size() != carried.size())
    graph.fail("its body takes ", carried.size(), " arrays, but gives ", next.size());
  Values values;
  for (const auto [after, before] : llvm::zip(next, carried)) {
    const std::string what = toText("its body turns ", before.typeText(), " into ", after.typeText());
    const DType dtype = before.dtype();
    if (after.rank() != before.rank() ||
        (after.isWeak() ? commonType({after, before}) : after.dtype()) != dtype)
      graph.fail(what);
    for (int axis = 0; axis < after.rank(); ++axis)
      graph.requireEqual(recorder(after).size(axis), recorder(before).size(axis), what);
    values.push_back(ir::reshape(recorder.as(after, dtype), recorder(before).shape()));
  }
  return values;
}

// A number that a loop starts from gets the type that its body gives it. What this records goes unused.
Arrays settledTypes(const ArrayFunction& body, Arrays initial) {
  const auto isWeak = std::mem_fn(&Array::isWeak);
  for (auto weak = llvm::count_if(initial, isWeak); weak > 0;) {
    Arrays next;
    const Recorder& recorder = Recorder::current();
    Arrays opaque;
    for (const Array& array : initial)
      opaque.push_back(recorder.array(marked(recorder(array)), array.isWeak()));
    // A branch that is never taken keeps the body's checks and faults from counting.
    const ir::Expr never = readSizes(marked(ir::full(recorder.graph(), {}, DType::boolean, 0)))[0];
    branch(
        recorder.graph(), never,
        [&] {
          next = body(opaque);
          return Values();
        },
        [] { return Values(); });
    for (const auto [before, after] : llvm::zip(initial, next))
      if (before.isWeak() && !after.isWeak()) before = astype(before, after.dtype());
    if (std::exchange(weak, llvm::count_if(initial, isWeak)) == weak) break;
  }
  return initial;
}

Arrays withWeaknessOf(const Recorder& recorder, const Values& values, const Arrays& models) {
  Arrays arrays;
  for (const auto [value, model] : llvm::zip(values, models))
    arrays.push_back(recorder.array(value, model.isWeak()));
  return arrays;
}

}  // namespace

Arrays cond(const Array& condition, const std::function<Arrays()>& ifTrue,
            const std::function<Arrays()>& ifFalse) {
  const Recorder& recorder = Recorder::begin("cond");
  const Value truth = truthOf(recorder, condition);
  if (llvm::any_of(inputsBehind(truth), passes::isItem))
    return selectSides(recorder.array(truth), ifTrue(), ifFalse());
  Arrays first;
  const auto recordFirst = [&] { return recorder(first = ifTrue()); };
  const auto recordSecond = [&] {
    const Arrays second = ifFalse();
    Values values = Recorder::begin("cond")(second);
    for (const auto [value, own, other] : llvm::zip(values, second, first))
      if (own.isWeak()) value = recorder.as(own, commonType({own, other}));
    return values;
  };
  return recorder.arrays(branch(recorder.graph(), readSizes(truth)[0], recordFirst, recordSecond));
}

Arrays whileLoop(const std::function<Array(const Arrays&)>& goesOn, const ArrayFunction& body,
                 const Arrays& initial) {
  const Recorder& recorder = Recorder::begin("while_loop");
  const Arrays start = settledTypes(body, initial);
  const auto holds = [&](const Arrays& values) {
    const Array condition = goesOn(values);
    return truthOf(Recorder::begin("while_loop"), condition);
  };
  const ir::Expr most = readSizes(holds(start))[0] * ir::kMaxSize;
  const Values last =
      loop(recorder.graph(), most, recorder(start), [&](const ir::Expr&, const Values& values) {
        const Arrays carried = withWeaknessOf(recorder, values, start);
        const Arrays given = body(carried);
        const Values next = shapedLike(Recorder::begin("while_loop"), given, carried);
        return ir::Iteration{next, {}, holds(withWeaknessOf(recorder, next, start))};
      });
  return withWeaknessOf(recorder, last, start);
}

OnDevice::OnDevice(Device device) : recorder_(Recorder::begin("on_device").id()) {
  ir::Graph& graph = Recorder::current().graph();
  if (device.kind == DeviceKind::automatic) graph.fail("it takes one device, which auto is not");
  outside_ = graph.place();
  graph.moveTo(device);
}

OnDevice::~OnDevice() {
  if (isRecording() && Recorder::current().id() == recorder_) Recorder::current().graph().moveTo(outside_);
}

Linearization vjp(const ArrayFunction& function, const Arrays& arguments) {
  const Recorder& recorder = Recorder::begin("grad");
  Values sources;
  for (const Array& argument : arguments) {
    if (!isFloat(argument.dtype()))
      fail("grad: there is no gradient by ", argument.typeText(), ", only by floats");
    sources.push_back(marked(recorder(argument)));
  }
  Arrays results;
  const auto tape = std::make_shared<const ir::Tape>(recordTape(
      recorder.graph(), [&] { results = function(withWeaknessOf(recorder, sources, arguments)); }));
  const auto pullBack = [tape, results, sources = recorder.arrays(sources)](const auto& weights) {
    const Recorder& now = Recorder::begin("vjp");
    if (weights.size() != results.size())
      fail("vjp: there are ", weights.size(), " weights for ", results.size(), " results");
    Values given;
    for (const auto [weight, result] : llvm::zip(weights, results))
      given.push_back(weight ? ir::broadcastTo(now.as(*weight, result.dtype()), now(result).shape())
                             : Value());
    return now.arrays(passes::pullBack(*tape, now(sources), now(results), given));
  };
  return {results, pullBack};
}

ValueAndGradients valueAndGrad(const ArrayFunction& function, const Arrays& arguments) {
  const auto [results, pullBack] = vjp(function, arguments);
  if (results.empty() || results[0].rank() != 0 || !isFloat(results[0].dtype()))
    fail("grad: the function must give a float scalar, not ",
         results.empty() ? "nothing" : results[0].typeText());
  std::vector<std::optional<Array>> weights(results.size());
  weights[0] = 1.0;
  return {results, pullBack(weights)};
}

Array stopGradient(const Array& x) {
  const Recorder& recorder = Recorder::begin("stop_gradient");
  return recorder.array(ir::stopGradient(recorder(x)), x.isWeak());
}

Arrays vmap(const ArrayFunction& function, const Arrays& batches) {
  const Recorder& recorder = Recorder::begin("vmap");
  ir::Graph& graph = recorder.graph();
  if (batches.empty()) graph.fail("there is nothing to map over");
  Values items;
  for (const Array& batch : batches) {
    if (batch.rank() == 0) graph.fail("a scalar has no axis to map over");
    graph.requireEqual(
        recorder(batches[0]).size(0), recorder(batch).size(0),
        toText(batches[0].typeText(), " and ", batch.typeText(), " differ in their number of items"));
    items.push_back(passes::itemOf(recorder(batch)));
  }
  Values results;
  const ir::Tape tape = recordTape(graph, [&] { results = recorder(function(recorder.arrays(items))); });
  return recorder.arrays(passes::applyToBatch(tape, items, recorder(batches), results));
}

}  // namespace planish
