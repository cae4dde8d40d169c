#include "targets/cpu/dot_products.h"

#include "targets/common/scalar_ops.h"

namespace planish::cpu {
namespace {

Val addPlainly(const DotInstruction& dot, Val sum, Val left, Val right) {
  const auto widened = [&](Val x, bool isUnsigned) {
    if (dot.lhs == DType::bf16) return codegen::fromStorage(x, dot.lhs);
    return isUnsigned ? convertUnsigned(x, sum.elementType()) : convert(x, sum.elementType());
  };
  const Val products = widened(left, dot.lhs == DType::u8) * widened(right, false);
  for (const int64_t first : llvm::seq(dot.depth)) {
    const auto lanes =
        llvm::map_to_vector(llvm::seq(sum.lanes()), [&](int64_t lane) { return dot.depth * lane + first; });
    sum = sum + codegen::shuffle(products, products, lanes);
  }
  return sum;
}

}  // namespace

Val addDot(const DotInstruction& dot, Val sum, Val left, Val right) {
  if (!dot.intrinsic) return addPlainly(dot, sum, left, right);
  if (dot.lhs == DType::bf16)
    for (Val* operand : {&left, &right}) *operand = bitcast(*operand, sum.code().builder().getBF16Type());
  // Where the operands are alike, it is the second that can be one lane of a register.
  if (dot.lhs == DType::i8) std::swap(left, right);
  return dot.accumulates ? sum.code().call(dot.intrinsic, sum.type(), {sum, left, right})
                         : sum + sum.code().call(dot.intrinsic, sum.type(), {left, right});
}

Vals addDotProducts(Task& task, const DotInstruction& dot, Vals sums, int vectors,
                    const std::function<Val(int)>& left, int lane, const std::function<Pointer(int)>& right) {
  const int lanes = sums[0].lanes();
  const int count = lanes * dot.depth / dot.rows;
  const mlir::Type element = task.storageType(dot.lhs);
  const auto columns = [&](int part) {
    return convert((right(part / dot.rows) + int64_t{part % dot.rows} * count).load(count), element);
  };
  const auto rows = [&](int first) {
    Val words = left(first);
    if (dot.rows == 1)
      words = words[lane].spread(lanes);
    else
      words = codegen::shuffle(words.spread(2), left(first + 1).spread(2), {lane, 2 + lane});
    return reinterpret(words, Task::vectorType(element, count));
  };
  // The side with fewer registers stays in them, while the other passes by.
  const int height = static_cast<int>(sums.size()) / vectors;
  const bool keepsColumns = vectors * dot.rows <= height / dot.rows;
  const int rowCount = height / dot.rows;
  const int partCount = vectors * dot.rows;
  Vals lefts(rowCount);
  Vals rights(partCount);
  for (int turn = 0; turn < rowCount * partCount; ++turn) {
    const int row = keepsColumns ? turn / partCount : turn % rowCount;
    const int part = keepsColumns ? turn % partCount : turn / rowCount;
    if (!rights[part]) rights[part] = columns(part);
    if (!lefts[row]) lefts[row] = rows(row * dot.rows);
    Val& sum = sums[(row * dot.rows + part % dot.rows) * vectors + part / dot.rows];
    sum = addDot(dot, sum, lefts[row], rights[part]);
  }
  return sums;
}

Vals swapBlocks(const DotInstruction& dot, Vals sums, int vectors) {
  for (int row = 0; dot.rows == 2 && row * vectors < std::ssize(sums); row += 2) {
    for (int vector = 0; vector < vectors; ++vector) {
      Val& upper = sums[row * vectors + vector];
      Val& lower = sums[(row + 1) * vectors + vector];
      std::tie(upper, lower) = std::pair(codegen::shuffle(upper, lower, {0, 1, 4, 5}),
                                         codegen::shuffle(upper, lower, {2, 3, 6, 7}));
    }
  }
  return sums;
}

}  // namespace planish::cpu
