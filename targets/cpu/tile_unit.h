// AMX: eight registers of 16 rows of 64 bytes, and an instruction that multiplies two and adds to a third.
#pragma once

#include "targets/cpu/task.h"

namespace planish::cpu {

class TileUnit {
 public:
  struct Matrix {
    Pointer start;
    Val rowBytes;
  };

  // Up to two registers' rows by up to two registers' columns.
  struct Product {
    Matrix left;
    Expr rows;
    // For each step, a word from each column.
    Pointer panel;
    int vectors;
    // Each takes a register's worth of the depth.
    Expr turns;
    Matrix sums;
    // The operand that the next product reads again, and that should therefore stay in the cache.
    bool keepsPanel = false;
  };

  // Configures the registers, for products of bfloat16, or of uint8 with int8.
  TileUnit(Task& task, DType lhs);
  // Reads and writes whole registers, whatever the number of rows.
  void multiply(const Product& product, const std::function<void(const Expr& turn)>& afterTurn = {});
  // A thread that holds no tiles is cheaper to suspend, and its core may sleep deeper.
  void release();

 private:
  void zero(int tile);
  void load(int tile, const Matrix& from, bool isReadAgain);
  void store(int tile, const Matrix& to);
  void addProduct(int sums, int left, int right);

  Val number(int tile) { return task_.integer(task_.integerType(8), tile); }
  Matrix emulated(int tile);
  void copy(const Matrix& from, const Matrix& to);

  Task& task_;
  DType lhs_;
  std::optional<Pointer> emulatedTiles_;
};

// Rows that are an odd number of cache lines apart spread over all the sets of the cache.
Expr spreadRowBytes(const Expr& bytes);

}  // namespace planish::cpu
