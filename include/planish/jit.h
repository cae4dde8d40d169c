// Records functions of arrays, compiles them when they are first called, and calls them.
#pragma once

#include <array>
#include <filesystem>
#include <functional>
#include <memory>
#include <span>

#include "planish/array.h"
#include "planish/options.h"
#include "planish/program.h"

namespace planish {

// One argument of a call. A number is a scalar that is weak, and may change without a recompile.
struct JitArgument {
  TensorView view;
  bool isWeak = false;
};

// Names that are not given are "x0", "x1", ... for inputs, and "y0", "y1", ... for outputs.
struct JitResults {
  Arrays arrays;
  std::vector<std::string> names;
  // For the caller's own use, such as to remember how the arrays were nested.
  int64_t label = 0;
  // Each of this many first arrays is the next value of the argument of the same number, and a Context may be
  // given that argument's memory for it. A run that fails may then have changed it.
  size_t overwritten = 0;
};

// What to record. If the function fails while sizes are symbolic, it is called again with them fixed.
struct JitBody {
  std::function<JitResults(const Arrays&)> function;
  std::vector<std::string> inputNames;
};

// The operations that a function performed. Any number of threads may use it.
class PLANISH_EXPORT Recording {
 public:
  class Impl;
  explicit Recording(std::shared_ptr<const Impl> impl) : impl_(std::move(impl)) {}

  // Sizes that may differ from call to call are the symbols s0, s1, ...
  std::string text() const;
  int64_t label() const;
  // As `compile` and `compileToFile` do for a model.
  Program compile(const CompileOptions& options = {}, const LoadOptions& loadOptions = {}) const;
  void save(const std::filesystem::path& artifact, const CompileOptions& options = {}) const;

  const Impl& impl() const { return *impl_; }

 private:
  std::shared_ptr<const Impl> impl_;
};

// Only the examples' types and shapes are read.
PLANISH_EXPORT Recording record(const JitBody& body, std::span<const JitArgument> examples);

// The programs of one function. The first is for exactly the first call's shapes. A later one leaves dynamic
// each size that has changed since, and needs no new recording. Any number of threads may use it.
class PLANISH_EXPORT JitCache {
 public:
  struct Entry {
    Program program;
    Recording recording;
  };

  // Without a device in `loadOptions`, a call runs where its arguments are.
  explicit JitCache(CompileOptions options = {}, LoadOptions loadOptions = {});

  // Null unless a program for these arguments is ready.
  std::shared_ptr<const Entry> find(std::span<const JitArgument> arguments) const;
  std::shared_ptr<const Entry> findOrCompile(std::span<const JitArgument> arguments,
                                             const JitBody& body) const;
  int64_t recordCount() const;
  int64_t compileCount() const;

 private:
  class Impl;
  std::shared_ptr<Impl> impl_;
};

// A function of Arrays that gives an Array or Arrays, as a function of Tensors and numbers that gives a
// Tensor or a vector of them. Called with Arrays, it joins the recording that is under way.
template <class Function>
class Jitted {
 public:
  Jitted(Function function, CompileOptions options, LoadOptions loadOptions)
      : function_(std::move(function)), cache_(std::move(options), std::move(loadOptions)) {}

  template <class... Given>
  auto operator()(const Given&... given) const {
    if constexpr ((std::same_as<Given, Array> || ...)) {
      return function_(Array(given)...);
    } else {
      const Call<Given...> call(given...);
      std::vector<Tensor> results = programFor(call)->program.run(call.views);
      if constexpr (std::same_as<std::invoke_result_t<const Function&, ArrayFor<Given>...>, Array>)
        return std::move(results[0]);
      else
        return results;
    }
  }

  template <class... Given>
  Recording record(const Given&... examples) const {
    return planish::record(body<Given...>(), Call<Given...>(examples...).arguments);
  }
  // What a call with these arguments runs. A Context on it writes into your memory and allocates nothing.
  template <class... Given>
  Program program(const Given&... examples) const {
    return programFor(Call<Given...>(examples...))->program;
  }
  const JitCache& cache() const { return cache_; }

 private:
  template <class>
  using ArrayFor = const Array&;

  template <class... Given>
  struct Call {
    explicit Call(const Given&... given) { (add(given), ...); }
    Call(Call&&) = delete;

    template <class One>
    void add(const One& one) {
      auto& [real, integer, truth] = numbers[count];
      if constexpr (std::same_as<One, bool>)
        views[count] = {DType::boolean, {}, &(truth = one)};
      else if constexpr (std::integral<One>)
        views[count] = {DType::i64, {}, &(integer = static_cast<int64_t>(one))};
      else if constexpr (std::floating_point<One>)
        views[count] = {DType::f64, {}, &(real = one)};
      else if constexpr (std::same_as<One, TensorView>)
        views[count] = one;
      else
        views[count] = one.view();
      arguments[count] = {views[count], std::is_arithmetic_v<One>};
      ++count;
    }

    std::array<std::tuple<double, int64_t, bool>, sizeof...(Given)> numbers;
    std::array<TensorView, sizeof...(Given)> views;
    std::array<JitArgument, sizeof...(Given)> arguments;
    size_t count = 0;
  };

  template <class... Given>
  JitBody body() const {
    return {[this](const Arrays& x) {
      return [&]<size_t... I>(std::index_sequence<I...>) {
        return JitResults{Arrays{function_(x[I]...)}};
      }(std::index_sequence_for<Given...>());
    }};
  }

  template <class... Given>
  std::shared_ptr<const JitCache::Entry> programFor(const Call<Given...>& call) const {
    auto entry = cache_.find(call.arguments);
    return entry ? entry : cache_.findOrCompile(call.arguments, body<Given...>());
  }

  Function function_;
  JitCache cache_;
};

template <class Function>
Jitted<Function> jit(Function function, CompileOptions options = {}, LoadOptions loadOptions = {}) {
  return {std::move(function), std::move(options), std::move(loadOptions)};
}

}  // namespace planish
