#include "targets/cpu/radix_sort.h"

#include "targets/common/lines.h"
#include "targets/cpu/sweep.h"

namespace planish::cpu {
namespace {

constexpr int kDigits = 256;
constexpr int64_t kShortest = 128;
// Every thread has room for two orders of a line.
constexpr int64_t kLongest = 1 << 23;

void sortByBytes(Task& task, ir::SortOp sort, const Coordinates& line, const Expr& room) {
  const Expr& length = ir::shapeOf(sort.getSource()).back();
  const mlir::Type word = task.integerType(32);
  const Pointer starts = task.allocate(word, kDigits);
  const Pointer orders = task.allocate(word, 2 * room);
  const int bits = byteWidth(ir::dtypeOf(sort.getSource())) > 4 ? 64 : 32;
  const auto keyAt = [&](const Expr& position) {
    const Val element = Elements(task).read(sort.getSource(), joined(line, {position}));
    return codegen::rankOf(sort, element) ^ (INT64_MIN >> (64 - bits));
  };
  const Val first = keyAt(0);
  const Val varying = task.fold(length, {task.i64(0)}, [&](const Expr& i, const Vals& so) {
    task.at(orders, i).store(convert(task.value(i), word));
    return Vals{so[0] | (keyAt(i) ^ first)};
  })[0];
  // From the order at the offset `from`, to the other.
  const auto pass = [&](Val shift, Val from) {
    const auto startOf = [&](const Expr& position) {
      return starts + ((keyAt(position) >> shift) & (kDigits - 1));
    };
    task.forEach(kDigits, [&](const Expr& digit) { task.at(starts, digit).store(task.i32(0)); });
    task.forEach(length, [&](const Expr& i) {
      const Pointer count = startOf(i);
      count.store(count.load() + 1);
    });
    task.fold(kDigits, {task.i32(0)}, [&](const Expr& digit, const Vals& total) {
      const Val count = task.at(starts, digit).load();
      task.at(starts, digit).store(total[0]);
      return Vals{total[0] + count};
    });
    const Val to = task.value(length) - from;
    task.forEach(length, [&](const Expr& i) {
      const Val position = task.at(orders + from, i).load();
      const Pointer start = startOf(task.bind(position, length));
      const Val slot = start.load();
      start.store(slot + 1);
      (orders + to + slot).store(position);
    });
    return to;
  };
  const Val sorted = task.forRange(task.i64(0), bits, 8, {task.i64(0)}, [&](Val shift, const Vals& from) {
    return task.ifElse(((varying >> shift) & (kDigits - 1)) > 0, [&] { return Vals{pass(shift, from[0])}; },
                       [&] { return from; });
  })[0];
  task.forEach(ir::shapeOf(sort).back(), [&](const Expr& i) {
    Elements(task).write(joined(line, {i}),
                         convert(task.at(orders + sorted, i).load(), task.integerType(64)));
  });
}

}  // namespace

void emitRadixSort(Task& task, ir::SortOp sort, const Coordinates& line,
                   const std::function<void()>& otherwise) {
  const Expr& length = ir::shapeOf(sort.getSource()).back();
  const Expr pays = ir::isAtMost(kShortest, length) * ir::isAtMost(length, kLongest) *
                    ir::isAtMost(length, 6 * ir::shapeOf(sort).back());
  task.when(pays - 1, [&] { sortByBytes(task, sort, line, length * pays); }, otherwise);
}

}  // namespace planish::cpu
