// Products with no matrix instructions.
#include "targets/gpu/multiplier.h"

namespace planish::gpu {
namespace {

constexpr int kRun = kChunkBytes / 4;

class RegisterMultiplier final : public Multiplier {
 public:
  RegisterMultiplier(BlockKernel& kernel, Threads threads, int rows, int columns)
      : kernel_(kernel),
        runs_(columns / kRun),
        deal_(rows, runs_, threads.count, kRun),
        firstRow_(divideUnsigned(threads.number, deal_.across) & (deal_.down - 1)),
        firstRun_(threads.number & (deal_.across - 1)),
        isBusy_(threads.number < deal_.down * deal_.across) {}

  Vals zeros() const override { return Vals(deal_.rowsEach * deal_.columnsEach, kernel_.f32(0, kRun)); }

  // Neighbouring threads then read neighbouring rows.
  Val placeOf(Val column) const override {
    return (column & (kRun - 1)) * runs_ + divideUnsigned(column, kRun);
  }

  Vals add(const Vals& sums, const SharedTile& left, const SharedTile& right, Right order, Val firstChunk,
           int count) const override {
    return kernel_.forRange(0, kernel_.i32(count), 1, sums, [&](Val step, Vals next) {
      const Val chunk = firstChunk + step;
      Vals rows;
      for (int i = 0; i < deal_.rowsEach; ++i)
        rows.push_back(load(left, firstRow_, chunk, i * deal_.down, 0));
      for (int j = 0; j < deal_.columnsEach; ++j) {
        const Vals terms = termsOf(right, order, chunk, j * deal_.across);
        for (int k = 0; k < kRun; ++k)
          for (int i = 0; i < deal_.rowsEach; ++i) {
            Val& sum = next[i * deal_.columnsEach + j];
            sum = fma(rows[i][k], terms[k], sum);
          }
      }
      return next;
    });
  }

  void stage(const Vals& sums, Val firstRow, int count, const SharedTile& to, Val at) const override {
    for (int i = 0; i < deal_.rowsEach; ++i) {
      const Val row = firstRow_ + i * deal_.down - firstRow;
      kernel_.ifThen(isBusy_ & lessUnsigned(row, count), [&] {
        for (int j = 0; j < deal_.columnsEach; ++j)
          to.write(kernel_, at + row, (firstRun_ + j * deal_.across) * kRun, sums[i * deal_.columnsEach + j]);
      });
    }
  }

 private:
  Val load(const SharedTile& tile, Val row, Val chunk, int rowsOn, int chunksOn) const {
    const Pointer place = tile.at(kernel_, row, chunk) + (rowsOn * tile.pitch() + chunksOn) * kRun;
    return bitcast(place.load(kRun), kernel_.f32Type());
  }

  // A run of columns at each depth within `chunk`.
  Vals termsOf(const SharedTile& right, Right order, Val chunk, int runsOn) const {
    Vals loaded;
    for (int i = 0; i < kRun; ++i)
      loaded.push_back(order == Right::plain ? load(right, chunk * kRun, firstRun_, i, runsOn)
                                             : load(right, firstRun_, chunk, i * runs_ + runsOn, 0));
    if (order == Right::plain) return loaded;
    Vals terms;
    for (int k = 0; k < kRun; ++k)
      terms.push_back(codegen::vectorOf(llvm::map_to_vector(loaded, [&](Val column) { return column[k]; })));
    return terms;
  }

  BlockKernel& kernel_;
  int runs_;
  Deal deal_;
  Val firstRow_;
  Val firstRun_;
  Val isBusy_;
};

}  // namespace

Deal::Deal(int rows, int columns, int workers, int rowsPerColumn) : rowsEach(rows), columnsEach(columns) {
  while (down * across < workers && rowsEach * columnsEach > 1) {
    if (columnsEach > 1 && columnsEach * rowsPerColumn >= rowsEach) {
      across *= 2;
      columnsEach /= 2;
    } else {
      down *= 2;
      rowsEach /= 2;
    }
  }
}

Unit registerTiles() {
  return {"registers",
          DType::f32,
          1,
          kRun,
          kRun,
          1,
          [](BlockKernel& kernel, Threads threads, int rows, int columns) {
            return std::make_unique<RegisterMultiplier>(kernel, threads, rows, columns);
          }};
}

}  // namespace planish::gpu
