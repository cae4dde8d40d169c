// What only C++ callers meet. The operations themselves are tested from Python.
#include <gmock/gmock.h>

#include "planish/planish.h"

namespace planish {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::ThrowsMessage;

Tensor floats(const Shape& shape, const std::vector<float>& values) {
  return Tensor::copyOf(Tensor::wrap(DType::f32, shape, values.data()).view());
}

template <class Function>
auto uncached(Function function) {
  return jit(function, {.cache = {.enabled = false}});
}

TEST(Jit, TakesTensorsAndNumbers) {
  const auto f = uncached([](const Array& x, const Array& scale, const Array& shift, const Array& negates) {
    return where(negates, -x, x) * scale + shift;
  });
  EXPECT_THAT(f(floats({2}, {1, 2}), 0.5, 3, false).elements<float>(), ElementsAre(3.5, 4));
  EXPECT_THAT(f(floats({2}, {1, 2}), 2.0, -1, true).elements<float>(), ElementsAre(-3, -5));
  EXPECT_EQ(f.cache().compileCount(), 1);
}

TEST(Jit, RecordsOnceForAllSizes) {
  const auto f = uncached([](const Array& x) {
    return Arrays{sum(x, {{1}}) / x.size(1), subscript(x, {Slice{x.size(0) - 1}, Array(0)})};
  });
  EXPECT_THAT(f(floats({1, 2}, {1, 3}))[0].elements<float>(), ElementsAre(2));
  const std::vector<Tensor> results = f(floats({2, 3}, {1, 2, 3, 4, 5, 6}));
  EXPECT_THAT(results[0].elements<float>(), ElementsAre(2, 5));
  EXPECT_THAT(results[1].elements<float>(), ElementsAre(4));
  EXPECT_EQ(f.cache().recordCount(), 1);
}

TEST(Jit, TransformsNest) {
  const auto cube = uncached([](const Array& x, const Array& scale) { return x * x * x * scale; });
  const auto f =
      uncached(vmap([&](const Array& x, const Array& scale) { return grad(grad(cube))(x, scale); }));
  EXPECT_THAT(f(floats({2}, {1, 2}), floats({2}, {1, 10})).elements<float>(), ElementsAre(6, 120));
}

TEST(Jit, SparseProductsAndHistograms) {
  const auto f = uncached([](const Array& x) {
    const Array places = arange(0, 3);
    const Array sums = histogram(expandDims(places % 2, {1}), x, x * x, {}, 2);
    return Arrays{matmul(SparseMatrix{places % 2, places, x, 2, 3}, x), sums};
  });
  const std::vector<Tensor> results = f(floats({3}, {1, 2, 3}));
  EXPECT_THAT(results[0].elements<float>(), ElementsAre(10, 4));
  EXPECT_THAT(results[1].elements<double>(), ElementsAre(4, 10, 2, 2, 4, 1));
}

TEST(Trainer, TakesSteps) {
  Trainer trainer({{"w", floats({2}, {1, 2})}}, {}, {.kind = Optimizer::Kind::sgd, .learningRate = 0.5},
                  {.compile = {.cache = {.enabled = false}}});
  const auto loss = [](const Arrays& w, const Arrays&, const Arrays& x) { return Arrays{sum(w[0] * x[0])}; };
  const Tensor x = floats({2}, {2, 4});
  EXPECT_EQ(trainer.step(loss, std::array{JitArgument{x.view()}}), 10);
  EXPECT_EQ(trainer.step(loss, std::array{JitArgument{x.view()}}), 0);
  EXPECT_THAT(trainer.state()[0].second.elements<float>(), ElementsAre(-1, -2));
}

TEST(Jit, BranchesAndLoops) {
  const auto collatzSteps = uncached([](const Array& start) {
    const auto step = [](const Arrays& x) {
      const Arrays next = cond(
          x[0] % 2 == 0, [&] { return Arrays{floorDivide(x[0], 2)}; }, [&] { return Arrays{3 * x[0] + 1}; });
      return Arrays{next[0], x[1] + 1};
    };
    return whileLoop([](const Arrays& x) { return x[0] != 1; }, step, {start, 0})[1];
  });
  EXPECT_THAT(collatzSteps(27).elements<int64_t>(), ElementsAre(111));
}

TEST(Jit, WritesIntoTheCallersMemory) {
  const Tensor x = floats({2}, {3, 4});
  const Tensor y(DType::f32, {2});
  const Tensor weights = floats({2}, {2, -1});
  Context context(uncached([&](const Array& a) { return relu(a * weights); }).program(x));
  context.run(std::array{x.view()}, std::array{y.view()});
  EXPECT_THAT(y.elements<float>(), ElementsAre(6, 0));
  const Tensor longer = floats({3}, {1, 2, 3});
  EXPECT_THAT([&] { context.run(std::array{longer.view()}); },
              ThrowsMessage<Error>(HasSubstr("got float32 [3]")));
}

TEST(Jit, OverwritesArgumentsThatItWasToldTo) {
  const Tensor a = floats({3}, {1, 2, 3});
  const Tensor b = floats({3}, {10, 20, 30});
  const std::array views{a.view(), b.view()};
  const auto function = [](const Arrays& x) {
    return JitResults{.arrays = {x[1] + 1, flip(x[0], {{0}}) + x[1]}, .overwritten = 2};
  };
  Context context(record({function}, std::array{JitArgument{views[0]}, JitArgument{views[1]}})
                      .compile({.cache = {.enabled = false}}));
  context.run(views, views);
  EXPECT_THAT(a.elements<float>(), ElementsAre(11, 21, 31));
  EXPECT_THAT(b.elements<float>(), ElementsAre(13, 22, 31));
  EXPECT_THAT([&] { context.run(views, std::array{views[1], views[0]}); },
              ThrowsMessage<Error>(HasSubstr("overlaps")));
}

TEST(Jit, PlacesAPartOnADevice) {
  const auto f = uncached([](const Array& x) {
    const Array doubled = x * 2;
    const OnDevice placed(devices().back().device);
    return doubled + x;
  });
  EXPECT_THAT(f(floats({2}, {1, 2})).elements<float>(), ElementsAre(3, 6));
  EXPECT_THAT(f.record(floats({2}, {1, 2})).text(), HasSubstr("block 1 on "));
}

TEST(Jit, NamesAMisuse) {
  const auto f = uncached([](const Array& a, const Array& b) { return matmul(a, b); });
  EXPECT_THAT([&] { f(floats({2}, {1, 2}), floats({1}, {1})); },
              ThrowsMessage<Error>(HasSubstr("matmul: cannot multiply [2] by [1]")));
  EXPECT_THAT([] { Array(1.0); }, ThrowsMessage<Error>(HasSubstr("only within a function")));
}

}  // namespace
}  // namespace planish
