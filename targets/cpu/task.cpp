#include "targets/cpu/task.h"

#include "passes/passes.h"
#include "runtime/kernel_abi.h"

namespace planish::cpu {

void Task::begin(const Vals& parameters) {
  const Pointer table = Pointer(parameters[0], pointerType(), 8).readOnly();
  Arguments arguments{.sizes = parameters[1], .status = parameters[2]};
  for (int64_t i = 0; i <= fusion().body().getNumArguments(); ++i)
    arguments.buffers.push_back((table + i).load());
  Kernel::begin(arguments);
  scratch_ = Pointer(parameters[3], integerType(8), kBufferAlignment);
  task_ = parameters[4];
}

Coordinates Task::split(const Shape& grid) {
  taskCount_ = ir::product(grid);
  return unravel(bind(task_, taskCount_), grid);
}

Pointer Task::allocate(mlir::Type element, const Expr& count) {
  const Pointer start(at(scratch_, scratchBytes_).address(), element, kBufferAlignment);
  scratchBytes_ = scratchBytes_ + ir::roundUp(count * start.elementBytes(), kBufferAlignment);
  return start;
}

Expr Task::let(const Expr& e, const Expr& extent) { return e.isConstant() ? e : bind(value(e), extent); }

Expr Task::clamped(const Expr& position, const Expr& extent) {
  return provablyAtMost(position, extent - 1) ? position : let(min(position, extent - 1), extent);
}

Coordinates Task::unravel(Expr position, const Shape& shape) {
  Coordinates at(shape.size());
  for (size_t axis = shape.size(); axis-- > 0;) {
    const Expr outerCount = ir::product(std::span(shape).first(axis));
    const Expr outer = outerCount == 1 ? 0 : let(floorDiv(position, shape[axis]), outerCount);
    at[axis] = let(position - outer * shape[axis], shape[axis]);
    position = outer;
  }
  return at;
}

void Task::forEachOfShare(const Shape& shape, const Expr& most,
                          const std::function<void(const Coordinates&)>& body) {
  const Expr count = ir::product(shape);
  const Expr tasks = ceilDiv(count, most);
  const Expr task = split({tasks})[0];
  if (most == 1 || count == 1) return body(unravel(task, shape));
  // The last axis has a loop of its own, which spares most divisions.
  const auto last =
      std::ranges::find_if(shape.rbegin(), shape.rend(), [](const Expr& size) { return size != 1; }).base() -
      1;
  const Shape outerShape(shape.begin(), last);
  const Expr lines = ir::product(outerShape);
  const Expr begin = let(floorDiv(task * count, tasks), count);
  const Expr end = let(floorDiv((task + 1) * count, tasks), count + 1);
  forEach(lines == 1 ? 0 : floorDiv(begin, *last), lines == 1 ? 1 : ceilDiv(end, *last), lines,
          [&](const Expr& line) {
            Coordinates at = unravel(line, outerShape);
            at.resize(shape.size());
            forEach(max(begin - line * *last, 0), min(end - line * *last, *last), *last,
                    [&](const Expr& position) {
                      at[outerShape.size()] = position;
                      body(at);
                    });
          });
}

Lanes Task::firstLanes(int count, const Expr& active) {
  Lanes lanes = makeLanes(count);
  if (provablyAtMost(count, active)) return lanes;
  Val limit = convert(value(min(active, count)), integerType(32));
  // If LLVM 22 sees that one lane is active, it turns a narrowing masked store into a store of the wide
  // number, which overwrites its neighbours.
  if (!provablyAtMost(2, active) && processor_.architecture != Architecture::wasm)
    limit = assembly("", "=r,0", integerType(32), {limit}, /*hasSideEffects=*/false)[0];
  lanes.mask = laneNumbers(integerType(32), count) < limit;
  return lanes;
}

Vals Task::foldVectors(const Expr& extent, int lanes, const Vals& initial, const VectorBody& body,
                       Unrolling unrolling) {
  const Lanes all = makeLanes(lanes);
  const Expr whole = floorDiv(extent, lanes);
  const auto wholeVectors = [&](const Expr& first, int64_t count, Vals carried) {
    const auto emit = [&] {
      for (const int64_t vector : llvm::seq(count))
        carried = body((first + vector) * lanes + all.index, all, carried);
    };
    unrolling == Unrolling::interleaved ? interleave(emit) : emit();
    return carried;
  };
  Vals values = initial;
  if (unrolling != Unrolling::never && whole.isConstant() && whole.constantTerm() <= kChains) {
    values = wholeVectors(0, whole.constantTerm(), values);
  } else {
    const Expr turns = unrolling == Unrolling::interleaved ? floorDiv(whole, kChains) : 0;
    values = fold(turns, values, [&](const Expr& turn, const Vals& carried) {
      return wholeVectors(turn * kChains, kChains, carried);
    });
    const Expr done = turns * kChains;
    if (unrolling == Unrolling::interleaved && whole.isConstant())
      values = wholeVectors(done, (whole - done).constantTerm(), values);
    else
      values = fold(whole - done, values, [&](const Expr& vector, const Vals& carried) {
        return wholeVectors(turns == 0 ? vector : let(done + vector, whole), 1, carried);
      });
  }
  const Expr rest = extent - whole * lanes;
  if (rest == 0) return values;
  const auto lastVector = [&] {
    const Lanes some = firstLanes(lanes, rest);
    return body(let(whole, whole + 1) * lanes + some.index, some, values);
  };
  return rest.isConstant() ? lastVector() : ifElse(value(rest) > 0, lastVector, [&] { return values; });
}

void Task::forEachVector(const Expr& extent, int lanes,
                         const std::function<void(const Expr&, const Lanes&)>& body, Unrolling unrolling) {
  foldVectors(
      extent, lanes, {},
      [&](const Expr& at, const Lanes& some, const Vals&) {
        body(at, some);
        return Vals{};
      },
      unrolling);
}

bool Task::hasLongChains() const {
  using enum ir::ScalarOp;
  return processor_.vectorBytes > byteWidth(DType::f64) &&
         llvm::any_of(fusion().body().getOps<ir::MapOp>(), [](ir::MapOp map) {
           return ir::dtypeOf(map) != DType::f64 &&
                  llvm::is_contained({exp, log, tanh, sigmoid, erf, gelu, geluTanh}, map.getFunction());
         });
}

void Task::interleave(const std::function<void()>& body) {
  mlir::Operation* start = i32(0).mlir().getDefiningOp();
  body();
  const mlir::Block::iterator end = builder().getInsertionPoint();
  // By the length of the longest chain that ends in them.
  std::map<int, std::vector<mlir::Operation*>> levels;
  llvm::DenseMap<mlir::Operation*, int> depths;
  for (mlir::Operation& op : llvm::make_range(++start->getIterator(), end)) {
    int depth = 0;
    op.walk([&](mlir::Operation* inner) {
      for (const mlir::Value operand : inner->getOperands())
        depth = std::max(depth, depths.lookup(operand.getDefiningOp()));
    });
    // Stores come last, since one may overwrite an input.
    levels[op.getNumResults() == 0 ? INT_MAX : depths[&op] = depth + 1].push_back(&op);
  }
  for (const auto& [depth, level] : levels) {
    for (mlir::Operation* op : level) op->moveBefore(op->getBlock(), end);
    keepAbreast(level);
  }
}

// Short of registers, LLVM would finish one polynomial before it starts the next.
void Task::keepAbreast(llvm::ArrayRef<mlir::Operation*> level) {
  if (processor_.architecture != Architecture::x86 || processor_.tiles == Tiles::emulated) return;
  const mlir::Type type = vectorType(f32Type(), processor_.lanes(DType::f32));
  Vals chains;
  for (mlir::Operation* op : level)
    if (mlir::isa<mlir::LLVM::FMAOp>(op) && op->getResult(0).getType() == type)
      chains.emplace_back(*this, op->getResult(0));
  if (chains.size() < 2 || chains.size() > 2 * kChains) return;
  std::vector<std::string> constraints(chains.size(), "=v");
  for (const size_t number : llvm::seq(chains.size())) constraints.push_back(toText(number));
  const Vals same = assembly("", llvm::join(constraints, ","), std::vector(chains.size(), type), chains,
                             /*hasSideEffects=*/false);
  mlir::Operation* pin = same[0].mlir().getDefiningOp()->getOperand(0).getDefiningOp();
  for (const auto [before, after] : llvm::zip(chains, same))
    before.mlir().replaceAllUsesExcept(after.mlir(), pin);
}

Pointer Task::pinned(const Pointer& address) {
  if (processor_.architecture == Architecture::wasm) return address;
  return {assembly("", "=r,0", pointerType(), {address.address()}, /*hasSideEffects=*/false)[0],
          address.elementType()};
}

void Task::prefetch(const Pointer& address, unsigned cacheLevel) {
  create<mlir::LLVM::Prefetch>(address.address().mlir(), /*rw=*/0U, /*hint=*/4 - cacheLevel, /*cache=*/1U);
}

Val Task::roundToBf16(Val x) {
  // The instruction flushes subnormal numbers, which only a chosen precision allows.
  const ir::TensorType result = ir::typeOf(fusion().result());
  const bool isNarrowed = result.storage() == DType::bf16 && result.dtype() == DType::f32;
  if (!processor_.halfDot.intrinsic || x.lanes() < processor_.lanes(DType::f32) || !isNarrowed ||
      passes::isConstantFusion(fusion().op()))
    return Code::roundToBf16(x);
  return bitcast(convert(x, builder().getBF16Type()), storageType(DType::bf16));
}

Val Task::permute(const std::function<Val()>& table, Val codes) {
  // Only x86's wide vectors hold a table in one or two registers.
  if (processor_.vectorBytes < 32 || codes.lanes() != processor_.lanes(DType::f32) ||
      processor_.tiles == Tiles::emulated)
    return {};
  const Val entries = table();
  const mlir::Type type = codes.typeWith(f32Type());
  if (entries.lanes() == codes.lanes()) return call("llvm.x86.avx512.permvar.sf.512", type, {entries, codes});
  const auto half = [&](int64_t first) {
    const Val part =
        codegen::shuffle(entries, entries, llvm::to_vector(llvm::seq(first, first + codes.lanes())));
    return call("llvm.x86.avx2.permps", type, {part, codes});
  };
  return select(codes < codes.lanes(), half(0), half(codes.lanes()));
}

Vals Task::addOuterProduct(Vals sums, int columns, const std::function<Val(int)>& left,
                           const std::function<Val(int)>& right) const {
  const auto vectors = llvm::map_to_vector(llvm::seq(columns), right);
  for (int row = 0; row * columns < std::ssize(sums); ++row) {
    const Val scalar = left(row).spread(sums[0].lanes());
    for (int column = 0; column < columns; ++column) {
      Val& sum = sums[row * columns + column];
      sum = multiplyAdd(scalar, vectors[column], sum);
    }
  }
  return sums;
}

}  // namespace planish::cpu
