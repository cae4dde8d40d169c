#include "targets/gpu/sweeps.h"

#include <llvm/Support/FormatVariadic.h>

#include <bit>

#include "passes/long_work.h"
#include "targets/common/scalar_ops.h"
#include "targets/common/squares.h"
#include "targets/gpu/lines.h"
#include "targets/gpu/team.h"

namespace planish::gpu {
namespace {

constexpr int kUsualThreads = 128;
// A thread with no more steps than this keeps all that it loads in registers.
constexpr int64_t kMostUnrolled = 9;

// Arithmetic then hides the loads anyway, and each copy of it would take long to compile.
bool isHeavy(const Fusion& fusion) {
  using enum ir::ScalarOp;
  constexpr int kMostFunctions = 7;
  const auto isFunction = [](ir::MapOp map) {
    return llvm::is_contained(
        {pow, exp, expm1, log, log1p, sin, cos, atan, tanh, erf, sigmoid, gelu, geluTanh}, map.getFunction());
  };
  return llvm::count_if(fusion.body().getOps<ir::MapOp>(), isFunction) > kMostFunctions;
}

int lanesFor(const Fusion& fusion, const Expr& extent, DType storage) {
  return isHeavy(fusion) ? 1 : lanesDividing(extent, storage);
}

// With a `stride`, each thread takes every vector that is so far from its last.
void emitMap(BlockKernel& kernel, const Expr& vectors, int width, int threads, int64_t stride) {
  const mlir::Value result = kernel.fusion().mapped();
  const ir::TensorType type = ir::typeOf(kernel.fusion().result());
  const auto compute = [&](Val vector) {
    const Lanes lanes = kernel.makeLanes(width);
    const Expr position = kernel.bind(vector, vectors) * width + lanes.index;
    const Coordinates physical = ir::delinearize(position, type.layout().physicalShape(type.shape()));
    Coordinates at = type.layout().logicalCoordinates(physical, type.rank());
    std::vector<Expr> guards;
    for (const auto [coordinate, size] : llvm::zip(at, type.shape())) {
      if (!type.layout().hasPadding(type.shape()) || ir::provablyAtMost(coordinate, size - 1)) continue;
      guards.push_back(size - 1 - coordinate);
      coordinate = min(coordinate, size - 1);
    }
    Elements elements(kernel, lanes);
    preload(elements, kernel.fusion(), result, at, Inputs::constants);
    kernel.awaitInputs();
    Val value = elements.read(result, at);
    if (!guards.empty()) value = select(kernel.allHold(guards, lanes), value, 0);
    elements.writeSideResults(at);
    kernel.store(kernel.output(), position, codegen::toStorage(value, type.storage()), lanes);
  };
  const Val first = kernel.index(kernel.block()) * threads + kernel.index(kernel.thread());
  if (stride > 0) return kernel.forRange(first, kernel.value(vectors), stride, compute);
  kernel.ifThen(first < kernel.value(vectors), [&] { compute(first); });
}

// A warp takes a patch of squares, so that both its loads and its stores use whole sectors.
std::optional<Plan> planSquares(const Fusion& fusion, int threads) {
  constexpr int kSide = 4;
  constexpr int kPatchRows = 4;
  constexpr int64_t kFewestElements = 1 << 18;
  const ir::TensorType type = ir::typeOf(fusion.result());
  const Shape loops = type.layout().physicalShape(type.shape());
  const auto squares = codegen::Squares::find(
      fusion, loops,
      [type](std::span<const Expr> at) { return type.layout().logicalCoordinates(at, type.rank()); }, kSide);
  if (!squares || isHeavy(fusion) || type.elements().estimate(1) < kFewestElements ||
      loops.back().knownDivisor() % kSide != 0 || loops[squares->across()].knownDivisor() % kSide != 0)
    return std::nullopt;
  const size_t across = squares->across();
  const Expr rows = floorDiv(loops[across], kSide);
  Shape grid = loops;
  grid[across] = ceilDiv(rows, kPatchRows);
  grid.back() = floorDiv(loops.back(), kSide);
  grid.emplace_back(kPatchRows);
  const auto emit = [=](BlockKernel& kernel) {
    const Val number = kernel.index(kernel.block()) * threads + kernel.index(kernel.thread());
    Coordinates corner = ir::delinearize(kernel.bindClamped(number, ir::product(grid)), grid);
    const Val row = kernel.value(corner[across] * kPatchRows + corner.back());
    corner.pop_back();
    corner[across] = kernel.bind(row, rows) * kSide;
    corner.back() = corner.back() * kSide;
    kernel.awaitInputs();
    kernel.ifThen((number < kernel.value(ir::product(grid))) & (row < kernel.value(rows)),
                  [&] { squares->emit(kernel, corner); });
  };
  return Plan{.description = "map in squares",
              .blocks = ceilDiv(ir::product(grid), threads),
              .threads = threads,
              .emit = emit};
}

// If so, a larger block finds more of what it reads in its cache.
bool gathersManyElements(const Fusion& fusion) {
  constexpr int64_t kMany = 1 << 20;
  return llvm::any_of(fusion.body().getOps<ir::GatherOp>(), [&](ir::GatherOp gather) {
    const ir::TensorType type = ir::typeOf(gather);
    return type.elements().estimate(1) >= kMany &&
           !passes::repeatsAlong(gather.getIndices()[0], type.layout().order(type.rank()).back());
  });
}

// Combines terms along the inner axes, for each position along the outer ones.
class Reduction {
 public:
  Reduction(const Fusion& fusion, const Hardware& hardware) : fusion_(fusion) {
    mlir::Operation* hero = fusion.hero();
    const ir::TensorType type = ir::typeOf(hero->getResult(0));
    outer_ = type.shape();
    order_ = type.layout().order(type.rank());
    if (fusion.isRowProgram()) {
      inner_ = {outer_.back()};
      outer_.pop_back();
      std::erase(order_, static_cast<int>(outer_.size()));
      for (ir::ReduceOp reduce : fusion.reductions()) passes_.push_back(reduce);
    } else {
      const Shape& source = ir::shapeOf(hero->getOperand(0));
      inner_.assign(source.begin() + (mlir::isa<ir::ContractionOp>(hero) ? 2 : std::ssize(outer_)),
                    source.end());
      passes_ = {hero};
    }
    schedule(hardware);
  }

  Plan plan() const {
    int bytes = 4;
    for (mlir::Operation* pass : passes_) bytes = std::max(bytes, byteWidth(ir::dtypeOf(pass->getResult(0))));
    return {.description =
                llvm::formatv("{0}, teams of {1}, {2} lanes {3}", fusion_.isRowProgram() ? "rows" : "reduce",
                              team_.size, outerLanes_ * innerLanes_, isAlong_ ? "along" : "across"),
            .blocks = ceilDiv(outerVectors(), threads_ / team_.size),
            .threads = threads_,
            .emit = [*this](BlockKernel& kernel) { emit(kernel); },
            .sharedBytes = team_.spansWarps() ? threads_ * outerLanes_ * bytes : 0};
  }

 private:
  // One step of one thread. `isReal` is null unless the step may be beyond the end.
  struct Item {
    Elements elements;
    Coordinates at;
    Val isReal;
  };

  Expr outerVectors() const { return floorDiv(ir::product(outer_), outerLanes_); }
  Expr innerVectors() const { return floorDiv(ir::product(inner_), innerLanes_); }

  Coordinates outerCoordinates(const Expr& position) const {
    Shape ordered;
    for (const int axis : order_) ordered.push_back(outer_[axis]);
    Coordinates at(outer_.size());
    for (const auto [axis, coordinate] : llvm::zip(order_, ir::delinearize(position, ordered)))
      at[axis] = coordinate;
    return at;
  }

  Coordinates joined(Coordinates outer, const Expr& innerPosition) const {
    llvm::append_range(outer, ir::delinearize(innerPosition, inner_));
    return outer;
  }

  // The tensors whose product is a term, and where they are read.
  static std::vector<std::pair<mlir::Value, Coordinates>> factors(mlir::Operation* pass,
                                                                  const Coordinates& at) {
    if (auto product = mlir::dyn_cast<ir::ContractionOp>(pass))
      return {{product.getLhs(), {at[0], at[1], at[3]}}, {product.getRhs(), {at[0], at[3], at[2]}}};
    return {{pass->getOperand(0), at}};
  }

  // Neighbouring threads take neighbouring elements of the largest input: along one reduction, or across
  // many.
  void schedule(const Hardware& hardware) {
    const Expr term = Expr::index(outer_.size(), inner_.empty() ? 1 : inner_.back());
    Coordinates at = ir::indicesOver(outer_);
    for (size_t axis = 0; axis < inner_.size(); ++axis) at.push_back(axis + 1 == inner_.size() ? term : 0);
    // Rows of one element have no reductions left.
    const auto [tensor, where] = passes_.empty()
                                     ? std::pair<mlir::Value, Coordinates>(fusion_.hero()->getResult(0), at)
                                     : factors(passes_[0], at).back();
    DType storage = ir::dtypeOf(tensor);
    int64_t largest = -1;
    Expr offset;
    for (const ir::Access& input : codegen::footprintOf(tensor, where).inputs) {
      const int64_t size = ir::typeOf(input.root).elements().estimate(kTypicalSize);
      if (size <= largest) continue;
      largest = size;
      storage = ir::typeOf(input.root).storage();
      offset = input.offset();
      const auto stride = ir::strideAlong(offset, term);
      isAlong_ = stride && stride->estimate(kTypicalSize) == 1;
    }

    const int64_t outputs = ir::product(outer_).estimate(inner_.empty() ? kTypicalSize : 8);
    // A team that is too large costs little while the GPU is empty.
    const bool mayBeLong =
        !ir::product(inner_).isConstant() && ir::provablyAtMost(ir::product(outer_), kWarp);
    const int64_t terms = std::max<int64_t>(ir::product(inner_).estimate(kTypicalSize), mayBeLong ? 2048 : 0);
    const int64_t enoughThreads = hardware.multiprocessors * 512;
    isAlong_ = outputs == 1 ? !inner_.empty() : isAlong_ && terms > kMostUnrolled;
    if (isAlong_) {
      innerLanes_ = lanesFor(fusion_, inner_.back(), storage);
    } else {
      const auto innermost =
          llvm::find_if(llvm::reverse(order_), [&](int axis) { return outer_[axis] != 1; });
      // Neighbouring threads share more of a strided window's sectors than a thread's lanes would.
      if (innermost != order_.rend() && ir::strideAlong(offset, at[*innermost]) != Expr(2))
        outerLanes_ = lanesFor(fusion_, outer_[*innermost], storage);
    }

    const int64_t teams = std::max<int64_t>(outputs / outerLanes_, 1);
    const auto stepsEach = [&] { return divideUp(terms / innerLanes_, team_.size); };
    const auto wantsMore = [&] {
      if (isAlong_) return stepsEach() > (team_.size < kWarp ? 1 : 4);
      return stepsEach() > kMostUnrolled && teams * team_.size < enoughThreads;
    };
    const int64_t fewestTeams = isAlong_ ? 1 : std::min<int64_t>(std::bit_ceil<uint64_t>(teams), 8);
    while (team_.size * fewestTeams < hardware.mostThreads && wantsMore()) team_.size *= 2;
    threads_ = std::max<int>(kUsualThreads, team_.size * fewestTeams);
    team_.warp = hardware.warp;
    if (!isAlong_) team_.stride = threads_ / team_.size;
  }

  static ir::Reduction kindOf(mlir::Operation* pass) {
    auto reduce = mlir::dyn_cast<ir::ReduceOp>(pass);
    return reduce ? reduce.getReduction() : ir::Reduction::sum;
  }

  void emit(BlockKernel& kernel) const {
    const int teams = threads_ / team_.size;
    const Val thread = kernel.index(kernel.thread());
    const Val member = isAlong_ ? thread & (team_.size - 1) : divideUnsigned(thread, teams);
    const Val vector = kernel.index(kernel.block()) * teams +
                       (isAlong_ ? divideUnsigned(thread, team_.size) : thread & (teams - 1));
    // Teams beyond the end repeat the last one's work, so that all threads reach every exchange.
    const Val isRealTeam = vector < kernel.value(outerVectors());
    const Lanes lanes = kernel.makeLanes(outerLanes_ * innerLanes_);
    const Coordinates outer = outerCoordinates(kernel.bindClamped(vector, outerVectors()) * outerLanes_ +
                                               (isAlong_ ? 0 : lanes.index));
    Elements known(kernel, lanes);
    const auto itemAt = [&](const Expr& step, Val isReal = {}) {
      return Item{known.with(lanes), joined(outer, step * innerLanes_ + (isAlong_ ? lanes.index : 0)),
                  isReal};
    };

    std::vector<Item> items;
    const int64_t count = innerVectors().asConstant().value_or(INT32_MAX);
    const bool isUnrolled = count <= (isHeavy(fusion_) ? 1 : kMostUnrolled) * team_.size;
    for (int64_t first = 0; isUnrolled && first < count; first += team_.size) {
      if (first + team_.size <= count)
        items.push_back(itemAt(kernel.bind(member, team_.size) + first));
      else
        items.push_back(itemAt(kernel.bindClamped(member + first, count), member + first < count));
    }
    const auto foldItems = [&](Vals carried, const std::function<Vals(Item&, const Vals&)>& visit) {
      for (Item& item : items) carried = visit(item, carried);
      if (isUnrolled) return carried;
      return kernel.forRange(member, kernel.value(innerVectors()), team_.size, carried,
                             [&](Val step, const Vals& so) {
                               Item item = itemAt(kernel.bind(step, innerVectors()));
                               return visit(item, so);
                             });
    };

    Elements last = known.with(isAlong_ ? Lanes() : lanes);
    const auto preloadResult = [&](Inputs which) {
      if (!fusion_.isRowProgram())
        return preload(last, fusion_, fusion_.result(), fusion_.resultCoordinates(outer), which);
      if (std::ssize(items) * lanes.count > 32) return;
      for (Item& item : items)
        preload(item.elements, fusion_, fusion_.result(), fusion_.resultCoordinates(item.at), which);
    };
    preloadResult(Inputs::constants);
    kernel.awaitInputs();
    preloadResult(Inputs::others);

    Val total;
    for (mlir::Operation* pass : passes_) {
      const DType dtype = ir::dtypeOf(pass->getResult(0));
      const auto combine = [&](Val a, Val b) { return codegen::combine(kindOf(pass), dtype, a, b); };
      const Val identity = codegen::identityOf(kernel, kindOf(pass), dtype).spread(lanes.count);
      total = foldItems({identity}, [&](Item& item, const Vals& sum) {
        Val term;
        for (const auto& [tensor, at] : factors(pass, item.at))
          term = term ? term * item.elements.read(tensor, at) : item.elements.read(tensor, at);
        const Val next = combine(sum[0], term.spread(lanes.count));
        return Vals{item.isReal ? select(item.isReal, next, sum[0]) : next};
      })[0];
      total = combineOver(kernel, team_, isAlong_ ? reduceLanes(total, combine) : total, combine);
      known.provide(pass->getResult(0), total);
      for (Item& item : items) item.elements.provide(pass->getResult(0), total);
    }

    if (!fusion_.isRowProgram())
      return kernel.ifThen(isRealTeam & equal(member, 0), [&] { last.finish(outer, total); });
    kernel.ifThen(isRealTeam, [&] {
      foldItems({}, [&](Item& item, const Vals&) {
        const auto finish = [&] {
          item.elements.finish(item.at, item.elements.read(fusion_.hero()->getResult(0), item.at));
        };
        item.isReal ? kernel.ifThen(item.isReal, finish) : finish();
        return Vals{};
      });
    });
  }

  Fusion fusion_;
  std::vector<mlir::Operation*> passes_;
  Shape outer_;
  Shape inner_;
  std::vector<int> order_;  // of the outer axes in memory
  bool isAlong_ = true;
  int outerLanes_ = 1;
  int innerLanes_ = 1;
  Team team_;
  int threads_ = kUsualThreads;
};

}  // namespace

Plan planMap(const Fusion& fusion, int threads) {
  if (std::optional<Plan> plan = planSquares(fusion, threads)) return *plan;
  const ir::TensorType type = ir::typeOf(fusion.result());
  const int width = lanesFor(fusion, type.storedElements(), type.storage());
  const Expr vectors = floorDiv(type.storedElements(), width);
  // Starting a thread takes longer than one element does.
  constexpr int64_t kMostThreads = 1 << 19;
  const int64_t stride = width == 1 && !ir::provablyAtMost(vectors, kMostThreads) ? kMostThreads : 0;
  return {.description = llvm::formatv("map, {0} lanes", width),
          .blocks = ceilDiv(stride > 0 ? min(vectors, stride) : vectors, threads),
          .threads = threads,
          .emit = [=](BlockKernel& kernel) { emitMap(kernel, vectors, width, threads, stride); }};
}

std::vector<Plan> planSweep(const Fusion& fusion, const Hardware& hardware) {
  if (!fusion.hero())
    return {planMap(fusion, gathersManyElements(fusion) ? hardware.mostThreads : kUsualThreads)};
  if (ir::worksOnLines(fusion.hero())) return planLines(fusion, hardware);
  if (std::optional<Plan> plan = planWindows(fusion, hardware)) return {*plan};
  return {Reduction(fusion, hardware).plan()};
}

}  // namespace planish::gpu
