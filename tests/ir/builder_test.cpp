#include "ir/builder.h"

#include <gmock/gmock.h>

#include "ir/index_maps.h"

namespace planish::ir {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

class Builder : public testing::Test {
 public:
  // A size of -1 is chosen at run time.
  Value input(std::initializer_list<int64_t> sizes, DType dtype = DType::f32) {
    std::vector<Dimension> dimensions;
    for (const int64_t size : sizes)
      dimensions.push_back({size < 0 ? std::nullopt : std::optional(size), "n"});
    return graph.addInput("x", dtype, dimensions);
  }
  Value sizesOf(Value x) { return fromElements(graph, {x.rank()}, x.shape()); }
  Value range(const Expr& count) {
    return iota(graph, {count}, [](const Coordinates& at) { return at[0]; });
  }
  bool checksPass(int64_t first, int64_t second = 1) const {
    return llvm::all_of(graph.checks(), [&](const SizeCheck& check) {
      return check.violation.substitute(Expr::symbol(0), first).substitute(Expr::symbol(1), second) == 0;
    });
  }

  Graph graph;
};

template <class Step>
void expectError(const Step& step, const char* message) {
  EXPECT_THAT(step, ThrowsMessage<Error>(HasSubstr(message)));
}

TEST_F(Builder, ErrorsNameTheNodeAndTheShapes) {
  const Value x = input({-1, 768});
  graph.beginNode("node 'fc' (MatMul)");
  expectError([&] { matmul(x, input({512, 8})); },
              "node 'fc' (MatMul): cannot multiply [n, 768] by [512, 8]: 768 is not 512");
  expectError([&] { return x + input({3}); }, "cannot broadcast [n, 768] with [3]");
  expectError([&] { return x + input({1}, DType::i32); }, "float32 and int32");
  expectError([&] { exp(input({1}, DType::i32)); }, "exp does not take int32");
  expectError([&] { transpose(x, {0, 0}); }, "an axis is named twice");
  expectError([&] { squeeze(x, {1}); }, "768 is not 1");
  expectError([&] { reshape(input({6}), {4, -1}); }, "cannot reshape [6] to [4, -1]");
  expectError([&] { concat({x, input({2, 3})}, 0); }, "cannot concatenate");
}

TEST_F(Builder, AProductMakesSizesEqualAndChecksIt) {
  const Value a = input({4, -1});
  const Value b = input({-1, 5});
  matmul(a, b);
  EXPECT_EQ(a.size(1), b.size(0));
  EXPECT_TRUE(checksPass(3, 3));
  EXPECT_FALSE(checksPass(3, 1));
}

TEST_F(Builder, BroadcastingAssumesNoEquality) {
  const Value a = input({-1});
  const Value b = input({-1});
  const Value sum = a + b;
  EXPECT_EQ((sum + a).shape(), sum.shape());
  EXPECT_EQ(graph.checks().size(), 1U);
  for (const int64_t x : {0, 1, 2, 3})
    for (const int64_t y : {0, 1, 2, 3}) EXPECT_EQ(checksPass(x, y), x == y || x == 1 || y == 1);
}

TEST_F(Builder, ReshapingToTheSizesBeforeABroadcastUndoesIt) {
  const Value a = input({-1, -1});
  const Value sum = a + input({-1, -1});
  reshape(sum, {a.size(0), a.size(1), 1});
  EXPECT_EQ(sum.shape(), a.shape());
}

TEST_F(Builder, ShapeArithmeticFolds) {
  const Value x = input({-1, 6});
  const Expr& n = x.size(0);
  EXPECT_EQ(knownElements(concat({sizesOf(x) * 2, reduce(Reduction::product, sizesOf(x), {0}, true)}, 0)),
            (Shape{2 * n, 12, 6 * n}));
  EXPECT_EQ(knownElements(where(equal(sizesOf(x), -1), 1, sizesOf(x))), x.shape());
  EXPECT_EQ(knownElements(cast(ceil(cast(sizesOf(x), DType::f32) / 4), DType::i64)),
            (Shape{ceilDiv(n, 4), 2}));
}

TEST_F(Builder, ArithmeticThatRoundsOrWrapsDoesNotFold) {
  const Value sizes = sizesOf(input({-1}));
  EXPECT_EQ(knownElements(cast(cast(sizes, DType::f32) * 0.1, DType::i64)), std::nullopt);
  EXPECT_EQ(knownElements(cast(cast(sizes, DType::f32) / 3 * 3, DType::i64)), std::nullopt);
  EXPECT_EQ(knownElements(cast(cast(sizes, DType::f16), DType::i64)), std::nullopt);
  EXPECT_EQ(knownElements(cast(sizes, DType::u8)), std::nullopt);
}

TEST_F(Builder, GatheringByARangeIsAViewWithACheck) {
  const Value count = input({-1});
  const Value y = take(input({10, 3}), range(count.size(0)) * 2 + 1, 0);
  EXPECT_TRUE(y.definedBy<ViewOp>());
  EXPECT_TRUE(checksPass(0));
  EXPECT_TRUE(checksPass(5));
  EXPECT_FALSE(checksPass(6));
}

TEST_F(Builder, WhatHoldsEverywhereBecomesASplat) {
  EXPECT_EQ(knownSplat(lessEqual(0, range(input({-1}).size(0))).mlir())->integer(), 1);
  const auto bytes = ConstantData::owning(std::vector(400, std::byte{0}));
  EXPECT_EQ(knownSplat(constant(graph, DType::f32, {100}, bytes).mlir())->real(), 0);
}

TEST_F(Builder, ViewsComposeIntoOneAccess) {
  const Value x = input({-1, 12});
  const Value y = slice(transpose(reshape(x, {x.size(0), 3, 4}), {1, 2, 0}), 1, 3, 2, -2);
  const Coordinates at = indicesOver(y.shape());
  const Access access = traceViews(y.mlir(), at);
  EXPECT_EQ(access.root, x.mlir());
  EXPECT_EQ(access.offset(), at[2] * 12 + at[0] * 4 + 3 - 2 * at[1]);
}

}  // namespace
}  // namespace planish::ir
