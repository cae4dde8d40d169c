#include "ir/expr.h"

#include <gtest/gtest.h>

#include <random>

namespace planish::ir {
namespace {

const Expr kRows = Expr::symbol(0);
const Expr kColumns = Expr::symbol(1);

// Two sizes, a position below each, and a position below 4.
using Point = std::array<int64_t, 5>;

std::vector<Point> allPoints() {
  std::vector<Point> points;
  for (const int64_t rows : {1, 2, 5})
    for (const int64_t columns : {1, 3, 8})
      for (int64_t i = 0; i < rows * columns * 4; ++i)
        points.push_back({rows, columns, i % rows, i / rows % columns, i / rows / columns});
  return points;
}

int64_t floorDivide(int64_t a, int64_t b) { return a / b - (a % b < 0 ? 1 : 0); }

// Uses none of the simplifications under test.
int64_t valueAt(const Expr& e, const Point& point) {
  int64_t sum = e.constantTerm();
  for (const Term& term : e.terms()) {
    int64_t value = term.coefficient;
    for (const AtomRef& atom : term.factors) {
      const auto operand = [&](int i) { return valueAt(atom->operands[i], point); };
      switch (atom->kind) {
        case Atom::Kind::symbol: value *= point[atom->id]; break;
        case Atom::Kind::index: value *= point[2 + atom->id]; break;
        case Atom::Kind::floorDiv: value *= floorDivide(operand(0), operand(1)); break;
        case Atom::Kind::min: value *= std::min(operand(0), operand(1)); break;
        case Atom::Kind::max: value *= std::max(operand(0), operand(1)); break;
        case Atom::Kind::broadcast: ADD_FAILURE() << "nothing here broadcasts"; break;
      }
    }
    sum += value;
  }
  return sum;
}

// An expression, and its value at each point by plain arithmetic.
struct Sample {
  Expr expr;
  std::vector<int64_t> values;
};

class Sampler {
 public:
  const std::vector<Point> points = allPoints();

  Sample any(int depth) {
    if (depth == 0) return leaf();
    const Sample a = any(depth - 1);
    const int kind = below(7);
    const Sample b = kind >= 5 ? divisor() : any(below(depth));
    const std::array<Expr (*)(const Expr&, const Expr&), 7> symbolic{operator+, operator-, operator*, min,
                                                                     max,       floorDiv,  mod};
    Sample result{symbolic[kind](a.expr, b.expr), {}};
    for (size_t i = 0; i < points.size(); ++i) {
      const int64_t x = a.values[i];
      const int64_t y = b.values[i];
      const int64_t quotient = kind >= 5 ? floorDivide(x, y) : 0;
      result.values.push_back(
          std::array{x + y, x - y, x * y, std::min(x, y), std::max(x, y), quotient, x - quotient * y}[kind]);
    }
    return result;
  }

 private:
  int below(int count) { return static_cast<int>(random_() % count); }

  Sample of(const Expr& e) const {
    Sample sample{e, {}};
    for (const Point& point : points) sample.values.push_back(valueAt(e, point));
    return sample;
  }

  Sample leaf() {
    const Coordinates at = indicesOver(Shape{kRows, kColumns, 4});
    const std::array<Expr, 8> leaves{
        kRows, kColumns, at[0], at[1], at[2], at[0] * kColumns + at[1], at[1] * 4 + at[2], below(13) - 4};
    return of(leaves[below(leaves.size())]);
  }

  Sample divisor() {
    const std::array<Expr, 8> divisors{2, 3, 4, 8, kRows, kColumns, 2 * kColumns + 1, 2 * kColumns - 1};
    return of(divisors[below(divisors.size())]);
  }

  std::mt19937 random_{1};  // NOLINT(*-random-generator-seed): a test repeats itself
};

TEST(Expr, SimplificationsAndProofsAgreeWithPlainArithmetic) {
  Sampler sampler;
  int proofs = 0;
  for (int round = 0; round < 6000; ++round) {
    const Sample sample = sampler.any(1 + round % 4);
    const Expr& e = sample.expr;
    const Bounds bounds = e.bounds();
    const bool nonNegative = provablyNonNegative(e);
    proofs += nonNegative && bounds.low < 0 ? 1 : 0;
    for (size_t i = 0; i < sampler.points.size(); ++i) {
      const int64_t value = sample.values[i];
      ASSERT_EQ(valueAt(e, sampler.points[i]), value) << e;
      ASSERT_TRUE(bounds.low <= value && value <= bounds.high) << e;
      ASSERT_TRUE(!nonNegative || value >= 0) << e;
      ASSERT_TRUE(value == 0 || value % e.knownDivisor() == 0) << e;
    }
    const Point& last = sampler.points.back();
    const Expr fixed =
        e.at(Shape{last[2], last[3], last[4]}).substitute(kRows, last[0]).substitute(kColumns, last[1]);
    ASSERT_EQ(fixed, sample.values.back()) << e;
  }
  EXPECT_GT(proofs, 100);
}

TEST(Expr, EqualPolynomialsLookEqual) {
  EXPECT_EQ((kRows + 1) * (kRows - 1), kRows * kRows - 1);
  EXPECT_EQ((kRows * kColumns + 2).hash(), (2 + kColumns * kRows).hash());
  EXPECT_EQ(floorDiv(768 * kRows * kColumns, 64 * kColumns), 12 * kRows);
  EXPECT_EQ(floorDiv(floorDiv(kRows, 2), 3), floorDiv(kRows, 6));
  EXPECT_EQ(min(kRows, kRows + kColumns), kRows);
}

TEST(Expr, SplittingAndJoiningAPositionCancel) {
  const Shape shape{kRows, 12, kColumns, 64};
  const Coordinates at = indicesOver(shape);
  EXPECT_EQ(delinearize(linearize(at, shape), shape), at);
  const Expr position = Expr::index(0, product(shape));
  EXPECT_EQ(linearize(delinearize(position, shape), shape), position);
}

TEST(Expr, HasAStrideOnlyWhereItIsLinear) {
  const Coordinates at = indicesOver(Shape{kRows, 10});
  EXPECT_EQ(strideAlong(at[0] * kColumns + at[1], at[0]), kColumns);
  EXPECT_EQ(strideAlong(at[0], at[1]), Expr(0));
  EXPECT_EQ(strideAlong(floorDiv(at[1], 2), at[1]), std::nullopt);
}

TEST(Expr, BroadcastingIgnoresOrderAndOnes) {
  const Expr both = broadcastOf(Shape{kRows, kColumns});
  EXPECT_EQ(broadcastOf(Shape{kColumns, 1, both, kRows}), both);
  EXPECT_EQ(both.substitute(kRows, 1), kColumns);
  EXPECT_EQ(both.substitute(kRows, 5), 5);
}

}  // namespace
}  // namespace planish::ir
