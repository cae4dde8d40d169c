// Operations that take functions: control flow, gradients and batching. Each calls them while it is recorded.
#pragma once

#include <functional>

#include "planish/array.h"

namespace planish {

using ArrayFunction = std::function<Arrays(const Arrays&)>;

// Runs one side. Their results agree in count, types and ranks.
PLANISH_EXPORT Arrays cond(const Array& condition, const std::function<Arrays()>& ifTrue,
                           const std::function<Arrays()>& ifFalse);
// Replaces the values with `body`'s results, of the same types and shapes, for as long as `goesOn` holds.
PLANISH_EXPORT Arrays whileLoop(const std::function<Array(const Arrays&)>& goesOn, const ArrayFunction& body,
                                const Arrays& initial);

// What is recorded while it lives runs on `device`, wherever the rest of the function does, and so do its
// gradient and its batched form. Values are copied between the devices as need be.
class PLANISH_EXPORT OnDevice {
 public:
  explicit OnDevice(Device device);
  OnDevice(OnDevice&&) = delete;
  ~OnDevice();

 private:
  uint64_t recorder_;
  std::optional<Device> outside_;
};

struct Linearization {
  Arrays results;
  // From a weight for each result, or none for zeros, to the gradients of their weighted sum by the
  // arguments.
  std::function<Arrays(const std::vector<std::optional<Array>>&)> pullBack;
};
PLANISH_EXPORT Linearization vjp(const ArrayFunction& function, const Arrays& arguments);

struct ValueAndGradients {
  Arrays results;
  Arrays gradients;
};
// The gradients of the first result, a float scalar, by each argument.
PLANISH_EXPORT ValueAndGradients valueAndGrad(const ArrayFunction& function, const Arrays& arguments);
// For a function of arrays that gives a scalar, the function that gives its gradient by the first.
template <class Function>
auto grad(Function function) {
  return [function](const Array& first, const auto&... rest) {
    return valueAndGrad([&](const Arrays& x) { return Arrays{function(x[0], rest...)}; }, {first})
        .gradients[0];
  };
}
PLANISH_EXPORT Array stopGradient(const Array& x);

// Applies `function` to each item along the first axis of all `batches`, and stacks the results.
PLANISH_EXPORT Arrays vmap(const ArrayFunction& function, const Arrays& batches);
template <class Function>
auto vmap(Function function) {
  return [function]<class... Batches>(const Batches&... batches) {
    return [&]<size_t... I>(std::index_sequence<I...>) {
      return vmap([&](const Arrays& x) { return Arrays{function(x[I]...)}; }, {batches...})[0];
    }(std::index_sequence_for<Batches...>());
  };
}

}  // namespace planish
