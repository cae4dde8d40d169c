#include "targets/cpu/tile_unit.h"

#include "targets/cpu/dot_products.h"

namespace planish::cpu {
namespace {

constexpr int kTiles = 8;
// The first four hold sums.
constexpr int kFirstLeft = 4;
constexpr int kFirstRight = 6;
constexpr int kWordBytes = 4;
constexpr int kWordsInRow = kTileRowBytes / kWordBytes;

Pointer rowOf(const TileUnit::Matrix& matrix, codegen::Operand row) {
  codegen::Code& code = matrix.rowBytes.code();
  return {(Pointer(matrix.start.address(), code.integerType(8)) + matrix.rowBytes * row).address(),
          code.integerType(32)};
}

TileUnit::Matrix partOf(const TileUnit::Matrix& matrix, int down, int across) {
  return {rowOf(matrix, down * kTileRows) + int64_t{across} * kWordsInRow, matrix.rowBytes};
}

}  // namespace

TileUnit::TileUnit(Task& task, DType lhs) : task_(task), lhs_(lhs) {
  const mlir::Type byte = task.integerType(8);
  if (task.processor().tiles == Tiles::emulated) {
    emulatedTiles_ = task.allocate(byte, kTiles * kTileRows * kTileRowBytes);
    return;
  }
  // The palette's number, then from byte 16 each register's width in two bytes, and from 48 its height in
  // one.
  std::array<uint8_t, 64> settings{1};
  for (int tile = 0; tile < kTiles; ++tile) {
    settings[16 + 2 * tile] = kTileRowBytes;
    settings[48 + tile] = kTileRows;
  }
  const Pointer place = task.allocate(byte, std::ssize(settings));
  place.store(codegen::vectorOf(llvm::map_to_vector(settings, [&](int x) { return task.integer(byte, x); })));
  task.call("llvm.x86.ldtilecfg", {}, {place.address()});
}

void TileUnit::release() {
  if (!emulatedTiles_) task_.call("llvm.x86.tilerelease", {}, {});
}

void TileUnit::multiply(const Product& product, const std::function<void(const Expr&)>& afterTurn) {
  const int vectors = product.vectors;
  const int64_t stepBytes = int64_t{vectors} * kTileRowBytes;
  const auto forEachHalf = [&](const std::function<void(int)>& body) {
    body(0);
    task_.when(product.rows - kTileRows - 1, [&] { body(1); });
  };
  for (const int sum : llvm::seq(2 * vectors)) zero(sum);
  task_.forEach(product.turns, [&](const Expr& turn) {
    const Matrix left{task_.at(task_.asBytes(product.left.start), turn * kTileRowBytes),
                      product.left.rowBytes};
    const Matrix right{task_.at(task_.asBytes(product.panel), turn * kTileRows * stepBytes),
                       task_.i64(stepBytes)};
    forEachHalf([&](int down) {
      load(kFirstLeft + down, partOf(left, down, 0), !product.keepsPanel);
      for (const int across : llvm::seq(vectors)) {
        if (down == 0) load(kFirstRight + across, partOf(right, 0, across), product.keepsPanel);
        addProduct(down * vectors + across, kFirstLeft + down, kFirstRight + across);
      }
    });
    if (afterTurn) afterTurn(turn);
  });
  forEachHalf([&](int down) {
    for (const int across : llvm::seq(vectors))
      store(down * vectors + across, partOf(product.sums, down, across));
  });
}

void TileUnit::zero(int tile) {
  if (emulatedTiles_) {
    const Val zeros = task_.i32(0).spread(kWordsInRow);
    return task_.forRange(task_.i64(0), kTileRows, 1,
                          [&](Val row) { rowOf(emulated(tile), row).store(zeros); });
  }
  task_.call("llvm.x86.tilezero", {}, {number(tile)});
}

void TileUnit::load(int tile, const Matrix& from, bool isReadAgain) {
  if (emulatedTiles_) return copy(from, emulated(tile));
  task_.call(isReadAgain ? "llvm.x86.tileloadd64" : "llvm.x86.tileloaddt164", {},
             {number(tile), from.start.address(), from.rowBytes});
}

void TileUnit::store(int tile, const Matrix& to) {
  if (emulatedTiles_) return copy(emulated(tile), to);
  task_.call("llvm.x86.tilestored64", {}, {number(tile), to.start.address(), to.rowBytes});
}

void TileUnit::addProduct(int sums, int left, int right) {
  const bool isFloat = lhs_ == DType::bf16;
  if (!emulatedTiles_) {
    task_.call(isFloat ? "llvm.x86.tdpbf16ps" : "llvm.x86.tdpbusd", {},
               {number(sums), number(left), number(right)});
    return;
  }
  const DotInstruction dot{nullptr, lhs_, kWordBytes / byteWidth(lhs_)};
  const mlir::Type operands = Task::vectorType(task_.storageType(lhs_), kWordsInRow * dot.depth);
  task_.forRange(task_.i64(0), kTileRows, 1, [&](Val row) {
    const Pointer sum(rowOf(emulated(sums), row).address(),
                      isFloat ? task_.f32Type() : task_.integerType(32));
    task_.forRange(task_.i64(0), kWordsInRow, 1, [&](Val step) {
      sum.store(addDot(dot, sum.load(kWordsInRow),
                       reinterpret((rowOf(emulated(left), row) + step).load().spread(kWordsInRow), operands),
                       reinterpret(rowOf(emulated(right), step).load(kWordsInRow), operands)));
    });
  });
}

TileUnit::Matrix TileUnit::emulated(int tile) {
  return {*emulatedTiles_ + int64_t{tile} * kTileRows * kTileRowBytes, task_.i64(kTileRowBytes)};
}

void TileUnit::copy(const Matrix& from, const Matrix& to) {
  task_.forRange(task_.i64(0), kTileRows, 1,
                 [&](Val row) { rowOf(to, row).store(rowOf(from, row).load(kWordsInRow)); });
}

Expr spreadRowBytes(const Expr& bytes) {
  return (floorDiv(ceilDiv(bytes, kTileRowBytes), 2) * 2 + 1) * kTileRowBytes;
}

}  // namespace planish::cpu
