#include "ir/layout.h"

#include <gtest/gtest.h>

namespace planish::ir {
namespace {

const Layout kPanels({{1, 16}, {0}, {1, 1, 16}});

TEST(Layout, TheNaturalOrderIsRowMajor) {
  EXPECT_TRUE(Layout::ordered(std::array{0, 1, 2}).isRowMajor());
  EXPECT_EQ(Layout().offset(Shape{1, 2}, Shape{3, 5}), 7);
}

TEST(Layout, AnOrderPermutesTheStrides) {
  const Layout channelsLast = Layout::ordered(std::array{0, 2, 1});
  EXPECT_EQ(channelsLast.offset(Shape{1, 2, 3}, Shape{2, 4, 5}), 20 + 3 * 4 + 2);
  EXPECT_EQ(channelsLast.order(3), (std::vector{0, 2, 1}));
}

TEST(Layout, PanelsRoundUp) {
  EXPECT_EQ(kPanels.physicalShape(Shape{3, 20}), (Shape{2, 3, 16}));
  EXPECT_TRUE(kPanels.hasPadding(Shape{3, 20}));
  EXPECT_FALSE(kPanels.hasPadding(Shape{3, 32 * Expr::symbol(0)}));
}

TEST(Layout, OffsetsAndCoordinatesAreInverses) {
  const Shape shape{3, 20};
  const Shape physical = kPanels.physicalShape(shape);
  int elements = 0;
  for (int64_t offset = 0; offset < product(physical).constantTerm(); ++offset) {
    const Coordinates at = kPanels.logicalCoordinates(delinearize(offset, physical), 2);
    EXPECT_EQ(kPanels.offset(at, shape), offset);
    elements += at[1].constantTerm() < 20 ? 1 : 0;
  }
  EXPECT_EQ(elements, 60);
}

}  // namespace
}  // namespace planish::ir
