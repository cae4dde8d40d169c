// Records what the host decides while a program runs: sizes that depend on data, branches and loops.
// Each of these ends the graph's current block. Values of earlier blocks stay usable.
#pragma once

#include "ir/builder.h"

namespace planish::ir {

using Values = std::vector<Value>;

// The elements of a small integer or bool tensor. Those that are not known while compiling become symbols,
// which saturate at kMaxSize.
std::vector<Expr> readNumbers(Value x);
// The same, for elements that must not be negative, which makes simpler expressions.
Shape readSizes(Value x);
// Gives each size that is more than a number or a symbol a symbol of its own. They must not be negative.
Shape asSymbols(Graph& graph, Shape sizes);
// `x` with symbols for its sizes if their formulas have grown unwieldy, as they do in a long chain of slices.
Value withShortSizes(Value x);

// Runs `ifTrue` unless `condition` is 0. The sides agree in the count, types and ranks of their results.
Values branch(Graph& graph, const Expr& condition, const std::function<Values()>& ifTrue,
              const std::function<Values()>& ifFalse);

// Calls the function that the application registers under this name, or launches that entry of `ptx`.
Values callHost(Graph& graph, const std::string& name, const Values& inputs,
                const std::vector<std::pair<DType, Shape>>& results,
                const std::optional<PtxLaunch>& ptx = {});

struct Iteration {
  Values carried;    // of the initial types and ranks
  Values collected;  // of the same shapes in every iteration
  Value goesOn;      // one bool, or null for true
};
// Runs `body` up to `most` times, and returns the last carried values and then the collected ones, stacked
// along a new first axis. It may record `body` more than once, to find the sizes that change.
Values loop(Graph& graph, const Expr& most, const Values& initial,
            const std::function<Iteration(const Expr& counter, const Values& carried)>& body);

}  // namespace planish::ir
