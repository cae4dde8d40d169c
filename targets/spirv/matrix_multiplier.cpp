#include "targets/spirv/matrix_multiplier.h"

#include "targets/spirv/calls.h"

namespace planish::spirv {
namespace {

using namespace gpu;

// As SPIR-V numbers them.
enum class Use : uint8_t { left, right, sums };

class MatrixMultiplier final : public Multiplier {
 public:
  MatrixMultiplier(BlockKernel& kernel, MatrixShape shape, Threads subgroups, int rows, int columns)
      : kernel_(kernel),
        shape_(shape),
        deal_(rows / shape.rows, columns / shape.columns, subgroups.count),
        firstRow_((divideUnsigned(subgroups.number, deal_.across) & (deal_.down - 1)) * shape.rows),
        firstColumn_((subgroups.number & (deal_.across - 1)) * shape.columns),
        isBusy_(subgroups.number < deal_.down * deal_.across) {}

  Vals zeros() const override {
    return Vals(deal_.rowsEach * deal_.columnsEach, kernel_.make<mlir::LLVM::ZeroOp>(typeOf(Use::sums)));
  }

  Vals add(const Vals& sums, const SharedTile& left, const SharedTile& right, Right order, Val firstChunk,
           int count) const override {
    const int width = left.chunkColumns();
    Vals next = sums;
    for (int step = 0; step < count; step += shape_.depth / width) {
      const Val chunk = firstChunk + step;
      Vals rows;
      for (int i = 0; i < deal_.rowsEach; ++i) rows.push_back(load(Use::left, left, rowOf(i), chunk, false));
      for (int j = 0; j < deal_.columnsEach; ++j) {
        const Val columns = order == Right::transposed ? load(Use::right, right, columnOf(j), chunk, true)
                                                       : load(Use::right, right, chunk * width,
                                                              divideUnsigned(columnOf(j), width), false);
        for (int i = 0; i < deal_.rowsEach; ++i) {
          Val& sum = next[i * deal_.columnsEach + j];
          sum = kernel_.call(calls::kMultiplyMatrices, sum.type(), {rows[i], columns, sum});
        }
      }
    }
    return next;
  }

  void stage(const Vals& sums, Val firstRow, int count, const SharedTile& to, Val at) const override {
    for (int i = 0; i < deal_.rowsEach; ++i) {
      const Val row = rowOf(i) - firstRow;
      kernel_.ifThen(isBusy_ & lessUnsigned(row, count), [&] {
        for (int j = 0; j < deal_.columnsEach; ++j) {
          const Pointer corner = to.at(kernel_, at + row, divideUnsigned(columnOf(j), to.chunkColumns()));
          kernel_.call(
              calls::kStoreMatrix, {},
              {corner.address(), kernel_.i32(to.pitch()), kernel_.i32(0), sums[i * deal_.columnsEach + j]});
        }
      });
    }
  }

 private:
  Val rowOf(int i) const { return firstRow_ + i * deal_.down * shape_.rows; }
  Val columnOf(int j) const { return firstColumn_ + j * deal_.across * shape_.columns; }

  mlir::Type typeOf(Use use) const {
    const std::array<unsigned, 3> parameters{
        static_cast<unsigned>(use == Use::right ? shape_.depth : shape_.rows),
        static_cast<unsigned>(use == Use::left ? shape_.depth : shape_.columns), static_cast<unsigned>(use)};
    return mlir::LLVM::LLVMTargetExtType::get(
        kernel_.builder().getContext(), "spirv.CooperativeMatrixKHR",
        {kernel_.storageType(use == Use::sums ? DType::f32 : DType::f16)}, parameters);
  }

  Val load(Use use, const SharedTile& tile, Val row, Val chunk, bool isByColumns) const {
    return kernel_.call(calls::kLoadMatrix, typeOf(use),
                        {tile.at(kernel_, row, chunk).address(), kernel_.i32(tile.pitch()),
                         kernel_.i32(isByColumns ? 1 : 0)});
  }

  BlockKernel& kernel_;
  MatrixShape shape_;
  Deal deal_;
  Val firstRow_;
  Val firstColumn_;
  Val isBusy_;
};

}  // namespace

Unit cooperativeMatrices(MatrixShape shape, int subgroup) {
  return {"matrices",
          DType::f16,
          shape.rows,
          shape.columns,
          shape.depth,
          subgroup,
          [=](BlockKernel& kernel, Threads threads, int rows, int columns) {
            const Threads subgroups{divideUnsigned(threads.number, subgroup), threads.count / subgroup};
            return std::make_unique<MatrixMultiplier>(kernel, shape, subgroups, rows, columns);
          }};
}

}  // namespace planish::spirv
