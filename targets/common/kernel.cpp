#include "targets/common/kernel.h"

#include "passes/passes.h"

namespace planish::codegen {
namespace {

// Above the ids that analyses give to a tensor's coordinates.
constexpr int kFirstBoundIndex = 1000;

// From two vectors, which overlap by an element so that the second ends with the last lane's.
Val loadEveryOther(const Pointer& first, const Lanes& lanes) {
  const int count = lanes.count;
  const auto half = [&](int start) {
    // An element between two lanes' exists if both do.
    const auto lanesOf =
        llvm::map_to_vector(llvm::seq(start, start + count), [](int i) -> int64_t { return i / 2; });
    const auto nextOf =
        llvm::map_to_vector(llvm::seq(start, start + count), [](int i) -> int64_t { return (i + 1) / 2; });
    const Val mask = lanes.mask ? lanes.mask.spread(count) : Val();
    return (first + start)
        .load(count,
              mask ? codegen::shuffle(mask, mask, lanesOf) & codegen::shuffle(mask, mask, nextOf) : mask);
  };
  const Val low = half(0);
  return codegen::shuffle(low, half(count - 1),
                          llvm::map_to_vector(llvm::seq(count), [&](int lane) -> int64_t {
                            return 2 * lane + (2 * lane < count ? 0 : 1);
                          }));
}

}  // namespace

mlir::Operation* Fusion::hero() const {
  for (mlir::Operation& op : llvm::reverse(body()))
    if (ir::isHero(&op) || op.hasAttr(passes::kRowProgramAttribute)) return &op;
  return nullptr;
}

mlir::Value Fusion::mapped() const {
  auto scatter = mlir::dyn_cast_if_present<ir::ScatterOp>(hero());
  return scatter ? mlir::Value(scatter.getSource()) : result();
}

bool Fusion::isRowProgram() const { return hero() && hero()->hasAttr(passes::kRowProgramAttribute); }

std::vector<ir::ReduceOp> Fusion::reductions() const {
  auto reductions = body().getOps<ir::ReduceOp>();
  return {reductions.begin(), reductions.end()};
}

Coordinates Fusion::resultCoordinates(Coordinates at) const {
  // Every path from the hero to the result moves an element to the same place.
  for (mlir::Value value = hero()->getResult(0); value != result();) {
    mlir::Operation* user = *value.getUsers().begin();
    if (ir::isPermutation(user)) at = ir::resultCoordinates(user, at);
    value = user->getResult(0);
  }
  return at;
}

bool Fusion::isConstant(mlir::Value root) const {
  return passes::isConstantInput(op(), mlir::cast<mlir::BlockArgument>(root).getArgNumber());
}

Kernel::Kernel(Fusion fusion, int indexBits)
    : Code(fusion.op().getContext()), fusion_(fusion), indexBits_(indexBits) {}

void Kernel::begin(const Arguments& arguments) {
  const auto pointerTo = [&](mlir::Value tensor) {
    return Pointer(arguments.buffers[buffers_.size()], storageType(ir::typeOf(tensor).storage()),
                   arguments.bufferAlignment);
  };
  const bool areSettled = arguments.inputsAreSettled && !fusion_.op()->hasAttr(passes::kInPlaceAttribute);
  for (mlir::Value root : fusion_.body().getArguments()) {
    const Pointer pointer = pointerTo(root);
    buffers_.push_back(areSettled || fusion_.isConstant(root) ? pointer.readOnly() : pointer);
  }
  buffers_.push_back(pointerTo(fusion_.result()));
  sizes_ = Pointer(arguments.sizes, integerType(64), 8).readOnly();
  status_ = Pointer(arguments.status, integerType(32), 4);
  entry_ = i32(0).mlir().getDefiningOp();
  for (const auto [buffer, start] : llvm::zip(buffers_, passes::bufferStarts(fusion_.op())))
    buffer = at(buffer, start);
}

Expr Kernel::bind(Val value, const Expr& extent) {
  indices_.push_back(convert(value, indexType()));
  return Expr::index(kFirstBoundIndex + static_cast<int>(indices_.size()) - 1, extent);
}

Lanes Kernel::makeLanes(int count) { return {count, bind(laneNumbers(indexType(), count), count), {}}; }

bool Kernel::variesByLane(const Expr& e) const {
  return e.contains([&](const ir::Atom& atom) {
    return atom.kind == ir::Atom::Kind::index && indices_[atom.id - kFirstBoundIndex].lanes() > 1;
  });
}

Val Kernel::quotient(const Expr& dividend, const Expr& divisor) {
  const Val x = value(dividend);
  // A divisor is 0 only for empty tensors. Saying that it is not also lets the division leave loops.
  const Val d = divisor.isConstant() ? value(divisor) : max(value(divisor), 1);
  if (ir::provablyNonNegative(dividend)) return divideUnsigned(x, d);
  const Val sign = x >> (indexBits_ - 1);
  return divideUnsigned(x ^ sign, d) ^ sign;
}

Val Kernel::atomValue(const ir::Atom& atom) {
  switch (atom.kind) {
    case ir::Atom::Kind::index: return indices_[atom.id - kFirstBoundIndex];
    case ir::Atom::Kind::floorDiv: return quotient(atom.operands[0], atom.operands[1]);
    case ir::Atom::Kind::min: return min(value(atom.operands[0]), value(atom.operands[1]));
    case ir::Atom::Kind::max: return max(value(atom.operands[0]), value(atom.operands[1]));
    case ir::Atom::Kind::broadcast: {
      Val size = value(atom.operands[0]);
      for (const Expr& other : llvm::drop_begin(atom.operands))
        size = select(equal(size, 1), value(other), size);
      return size;
    }
    case ir::Atom::Kind::symbol: break;
  }
  Val& symbol = symbols_[atom.id];
  if (!symbol) {
    const mlir::OpBuilder::InsertionGuard guard(builder());
    builder().setInsertionPoint(entry_);
    // A bound that was read from data, such as the end of a slice, may lie far beyond any size.
    const Val wide = (sizes_ + atom.id).load();
    symbol = indexBits_ == 64 ? wide : convert(min(wide, INT32_MAX), indexType());
  }
  return symbol;
}

Val Kernel::value(const Expr& e) {
  if (e.isConstant()) return integer(indexType(), e.constantTerm());
  if (const auto found = known_.find(e); found != known_.end() && isVisible(found->second))
    return found->second;
  Val result;
  if (const ir::Atom* atom = e.asAtom()) {
    result = atomValue(*atom);
  } else if (e.constantTerm() != 0) {
    result = value(e - e.constantTerm()) + e.constantTerm();
  } else {
    // Outer indices come first, so that partial sums can leave inner loops.
    std::vector<std::pair<int, const ir::Term*>> terms;
    for (const ir::Term& term : e.terms()) {
      int innermost = 0;
      Expr(0, {term}).contains([&](const ir::Atom& atom) {
        if (atom.kind == ir::Atom::Kind::index)
          innermost =
              std::max(innermost, indices_[atom.id - kFirstBoundIndex].lanes() > 1 ? INT_MAX : atom.id);
        return false;
      });
      terms.emplace_back(innermost, &term);
    }
    llvm::sort(terms);
    for (const ir::Term* term : llvm::make_second_range(terms)) {
      Val part = term->coefficient == 1 ? Val() : value(term->coefficient);
      for (const ir::AtomRef& factor : term->factors)
        part = part ? part * value(Expr(factor)) : value(Expr(factor));
      result = result ? result + part : part;
    }
  }
  return known_[e] = result;
}

Pointer Kernel::at(const Pointer& base, const Expr& offset) {
  const Expr variable = offset - offset.constantTerm();
  return (variable == 0 ? base : base.advance(value(variable), variable.knownDivisor())) +
         offset.constantTerm();
}

Vals Kernel::access(const Pointer& base, const Expr& offset, const Lanes& lanes,
                    const std::function<Vals(Pointer)>& use) {
  if (lanes.count == 1) return use(at(base, offset));
  const auto scattered = [&] { return use(base + value(offset).spread(lanes.count)); };
  const Expr first = offset.substitute(lanes.index, 0);
  const auto stride = ir::strideAlong(offset, lanes.index);
  if (!stride || variesByLane(first) || variesByLane(*stride)) return scattered();
  const auto consecutive = [&] { return use(at(base, first)); };
  if (*stride == 1) return consecutive();
  // A broadcast that is decided at run time nearly always turns out not to be one.
  if (stride->bounds().high == 1) return ifElse(equal(value(*stride), 1), consecutive, scattered);
  return scattered();
}

Val Kernel::load(const Pointer& base, const Expr& offset, const Lanes& lanes) {
  if (!variesByLane(offset)) return at(base, offset).load();
  // A GPU has no vectors to pick from.
  const int64_t stride = ir::strideAlong(offset, lanes.index).value_or(0).asConstant().value_or(0);
  if (const Expr first = offset.substitute(lanes.index, 0);
      !avoidsBranches() && stride == 2 && lanes.count > 2 && !variesByLane(first))
    return loadEveryOther(at(base, first), lanes);
  return access(base, offset, lanes,
                [&](Pointer from) { return Vals{from.load(lanes.count, lanes.mask)}; })[0];
}

void Kernel::store(const Pointer& base, const Expr& offset, Val value, const Lanes& lanes) {
  access(base, offset, lanes, [&](Pointer to) {
    to.store(value.spread(lanes.count), lanes.mask);
    return Vals{};
  });
}

Val Kernel::allHold(std::span<const Expr> guards, const Lanes& lanes) {
  Val all;
  for (Expr guard : guards) {
    // The lanes agree if the boundary falls between two vectors.
    if (guard.dependsOn(lanes.index) && (!floorDiv(guard, lanes.count).dependsOn(lanes.index) ||
                                         !floorDiv(-guard - 1, lanes.count).dependsOn(lanes.index)))
      guard = guard.substitute(lanes.index, 0);
    const Val holds = value(guard - guard.constantTerm()) >= -guard.constantTerm();
    all = all ? all & holds : holds;
  }
  return all;
}

void Kernel::forEach(const Expr& extent, const std::function<void(const Expr&)>& body) {
  forEach(0, extent, extent, body);
}

void Kernel::forEach(const Expr& begin, const Expr& end, const Expr& extent,
                     const std::function<void(const Expr&)>& body) {
  if (end - begin == 1) return body(begin);
  if (end != begin) forRange(value(begin), value(end), 1, [&](Val counter) { body(bind(counter, extent)); });
}

Vals Kernel::fold(const Expr& extent, const Vals& initial,
                  const std::function<Vals(const Expr&, const Vals&)>& body) {
  if (extent == 0) return initial;
  if (extent == 1) return body(0, initial);
  return forRange(0, value(extent), 1, initial,
                  [&](Val counter, const Vals& carried) { return body(bind(counter, extent), carried); });
}

void Kernel::when(const Expr& guard, const std::function<void()>& body,
                  const std::function<void()>& otherwise) {
  if (ir::provablyNonNegative(guard)) return body();
  if (!ir::provablyNonNegative(-guard - 1)) return ifThen(allHold({&guard, 1}), body, otherwise);
  if (otherwise) otherwise();
}

void Kernel::reportFault(mlir::Operation* op, Val happened, const Lanes& lanes) {
  const auto fault = op->getAttrOfType<mlir::IntegerAttr>(passes::kFaultAttribute);
  if (!fault) return;
  if (lanes.mask && happened.lanes() > 1) happened = happened & lanes.mask;
  happened = anyLane(happened);
  // A processor then runs straight past the store.
  if (!avoidsBranches()) happened = intrinsic("llvm.expect", {happened, 0});
  ifThen(happened, [&] { status_.store(i32(fault.getInt() + 1)); });
}

}  // namespace planish::codegen
