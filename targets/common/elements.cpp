#include "targets/common/elements.h"

#include "passes/matching.h"
#include "targets/common/scalar_ops.h"

namespace planish::codegen {
namespace {

void collect(mlir::Value tensor, const Coordinates& at, Footprint& footprint,
             std::vector<std::pair<mlir::Value, Coordinates>>& seen) {
  if (llvm::is_contained(seen, std::pair(tensor, at))) return;
  seen.emplace_back(tensor, at);
  mlir::Operation* op = tensor.getDefiningOp();
  if (!op) {
    footprint.inputs.push_back({tensor, at, {}});
  } else if (ir::isView(op) || mlir::isa<ir::PadOp>(op)) {
    if (auto pad = mlir::dyn_cast<ir::PadOp>(op))
      llvm::append_range(footprint.padGuards, ir::padGuards(pad, at));
    collect(op->getOperand(0), ir::sourceCoordinates(op, at), footprint, seen);
  } else if (mlir::isa<ir::MapOp, ir::CopyOp>(op)) {
    for (mlir::Value operand : op->getOperands()) collect(operand, at, footprint, seen);
  } else if (passes::isLookUp(op)) {
    collect(op->getOperand(1), at, footprint, seen);
  }
}

// Two equal parts that come from the same inputs, like the halves of a rotary embedding.
bool isRotation(ir::ConcatOp concat) {
  const auto rootsOf = [](mlir::Value part) {
    return llvm::map_to_vector(footprintOf(part, ir::indicesOver(ir::shapeOf(part))).inputs,
                               [](const ir::Access& input) { return input.root; });
  };
  const mlir::ValueRange parts = concat.getParts();
  return parts.size() == 2 && ir::shapeOf(parts[0]) == ir::shapeOf(parts[1]) &&
         ir::shapeOf(parts[0])[concat.getAxis()].asConstant() > 0 && !rootsOf(parts[0]).empty() &&
         rootsOf(parts[0]) == rootsOf(parts[1]);
}

}  // namespace

Footprint footprintOf(mlir::Value tensor, const Coordinates& at) {
  Footprint footprint;
  std::vector<std::pair<mlir::Value, Coordinates>> seen;
  collect(tensor, at, footprint, seen);
  return footprint;
}

void Elements::provide(mlir::Value tensor, Val value) {
  // What was computed from an earlier value is stale.
  if (!provided_.insert_or_assign(tensor, value).second)
    for (auto& [known, values] : known_)
      if (known.getDefiningOp()) values.clear();
}

Elements Elements::with(Lanes lanes) const {
  Elements other(kernel_, std::move(lanes));
  other.provided_ = provided_;
  return other;
}

Val Elements::read(mlir::Value tensor, const Coordinates& at) {
  if (const auto found = provided_.find(tensor); found != provided_.end()) return found->second;
  for (const auto& [coordinates, value] : known_[tensor])
    if (coordinates == at && kernel_.isVisible(value)) return value;
  mlir::Operation* op = tensor.getDefiningOp();
  const ir::TensorType type = ir::typeOf(tensor);
  Val value = op ? compute(op, at) : fromStorage(fetch(tensor, at), type.storage());
  if (!op && isInteger(type.dtype()) && type.storage() != type.dtype())
    value = cast(value, type.storage(), type.dtype());
  known_[tensor].emplace_back(at, value);
  return value;
}

Val Elements::fetch(mlir::Value input, const Coordinates& at) {
  for (const auto& [coordinates, stored] : fetched_[input])
    if (coordinates == at && kernel_.isVisible(stored)) return stored;
  const ir::TensorType type = ir::typeOf(input);
  const Val stored = kernel_.load(kernel_.input(input), type.layout().offset(at, type.shape()), lanes_);
  fetched_[input].emplace_back(at, stored);
  return stored;
}

void Elements::write(const Coordinates& at, Val value) {
  const ir::TensorType type = ir::typeOf(kernel_.fusion().result());
  kernel_.store(kernel_.output(), type.layout().offset(at, type.shape()), toStorage(value, type.storage()),
                lanes_);
}

void Elements::writeSideResults(const Coordinates& at) {
  mlir::Block& body = kernel_.fusion().body();
  const mlir::ValueRange results = body.getTerminator()->getOperands().drop_front();
  const auto values = llvm::map_to_vector(results, [&](mlir::Value result) { return read(result, at); });
  for (const auto [buffer, value] : llvm::zip(body.getArguments().take_back(results.size()), values)) {
    const ir::TensorType type = ir::typeOf(buffer);
    kernel_.store(kernel_.input(buffer), type.layout().offset(at, type.shape()),
                  toStorage(value, type.storage()), lanes_);
  }
}

void Elements::finish(const Coordinates& at, Val heroValue) {
  const Fusion& fusion = kernel_.fusion();
  provide(fusion.hero()->getResult(0), heroValue);
  const Coordinates where = fusion.resultCoordinates(at);
  write(where, read(fusion.result(), where));
}

Val Elements::compute(mlir::Operation* op, const Coordinates& at) {
  const mlir::Value result = op->getResult(0);
  const DType dtype = ir::dtypeOf(result);
  if (ir::isView(op)) return read(op->getOperand(0), ir::sourceCoordinates(op, at));
  return llvm::TypeSwitch<mlir::Operation*, Val>(op)
      .Case([&](ir::MapOp map) { return readMap(map, at); })
      .Case([&](ir::CopyOp copy) { return read(copy.getSource(), at); })
      .Case([&](ir::GatherOp gather) { return readGather(gather, at); })
      .Case([&](ir::ConcatOp concat) { return readConcat(concat, at, 0, concat.getParts().size()); })
      .Case([&](ir::SplatOp splat) { return constantOf(kernel_, splat.getValue(), dtype); })
      .Case([&](ir::EntropyOp) { return kernel_.call("llvm.readcyclecounter", kernel_.integerType(64), {}); })
      .Case([&](ir::IotaOp iota) {
        return convert(kernel_.value(iota.getFormula()[0].at(at)), kernel_.computeType(dtype));
      })
      .Case([&](ir::PadOp pad) { return readPad(pad, at); })
      .Case([&](ir::ElementsOp listed) {
        const Val position = kernel_.value(ir::linearize(at, ir::shapeOf(result)));
        Val value;
        for (const auto [i, element] : llvm::enumerate(listed.getElements())) {
          const Val number = element.isConstant() ? kernel_.i64(element.constantTerm())
                                                  : convert(kernel_.value(element), kernel_.integerType(64));
          value = value ? select(equal(position, i), number, value) : number;
        }
        return convert(value, kernel_.computeType(dtype));
      })
      .DefaultUnreachable("a hero's value must be provided");
}

Val Elements::readMap(ir::MapOp map, const Coordinates& at) {
  Vals operands;
  for (mlir::Value argument : map.getArguments()) operands.push_back(read(argument, at));
  const DType dtype = ir::dtypeOf(map.getArguments().back());
  if (map.getFunction() == ir::ScalarOp::cast) return cast(operands[0], dtype, ir::dtypeOf(map));
  if (const DType to = ir::dtypeOf(map); map.getFunction() == ir::ScalarOp::bitcast)
    return fromStorage(bitcast(toStorage(operands[0], dtype), kernel_.storageType(to)), to);
  if (isInteger(dtype)) kernel_.reportFault(map, equal(operands.back(), 0), lanes_);
  return applyScalarOp(map.getFunction(), dtype, operands);
}

Val Elements::readPad(ir::PadOp pad, const Coordinates& at) {
  Coordinates source = ir::sourceCoordinates(pad, at);
  const auto readSource = [&](Elements& from) { return from.read(pad.getSource(), source); };
  const auto fill = [&](Elements&) { return constantOf(kernel_, pad.getFill(), ir::dtypeOf(pad)); };
  if (noPadding_) return readSource(*this);
  const std::vector<Expr> guards = ir::padGuards(pad, at);
  if (guards.empty() || !kernel_.avoidsBranches()) return choose(guards, readSource, fill);
  // The fill's places read the nearest element instead, if there is sure to be one.
  Coordinates nearest = source;
  for (const auto [axis, size] : llvm::enumerate(ir::shapeOf(pad.getSource()))) {
    if (pad.getBefore()[axis] == 0 && size == ir::shapeOf(pad)[axis]) continue;
    if (!ir::provablyAtMost(1, size)) return choose(guards, readSource, fill);
    nearest[axis] = kernel_.bind(max(min(kernel_.value(source[axis]), kernel_.value(size - 1)), 0), size);
  }
  return select(kernel_.allHold(guards, lanes_), read(pad.getSource(), nearest), fill(*this));
}

Val Elements::readGather(ir::GatherOp gather, const Coordinates& at) {
  Coordinates source = ir::sourceCoordinates(gather, at);
  // The footprint that `noPadding_` vouches for stops at gathers.
  Elements inner = with(lanes_);
  inner.fetched_ = fetched_;
  if (passes::isLookUp(gather) && kernel_.computeType(ir::dtypeOf(gather)).isF32()) {
    const auto table = [&] {
      const Lanes all = kernel_.makeLanes(passes::kTableEntries);
      return with(all).read(gather.getSource(), {all.index}).spread(all.count);
    };
    if (const Val entries = kernel_.permute(table, inner.read(gather.getIndices()[0], at))) return entries;
  }
  for (const auto [indices, axis] : llvm::zip(gather.getIndices(), gather.getAxes())) {
    const DType dtype = ir::dtypeOf(indices);
    const Expr& extent = ir::shapeOf(gather.getSource())[axis];
    const Val size = convert(kernel_.value(extent), kernel_.integerType(64));
    Val index = cast(inner.read(indices, at), dtype, DType::i64);
    if (isSignedInteger(dtype)) index = select(index < 0, index + size, index);
    const Val inRange = lessUnsigned(index, size);
    kernel_.reportFault(gather, ~inRange, lanes_);
    source[axis] = kernel_.bind(select(inRange, index, 0), extent);
  }
  return inner.read(gather.getSource(), source);
}

Val Elements::readConcat(ir::ConcatOp concat, Coordinates at, size_t firstPart, size_t endPart) {
  const size_t axis = concat.getAxis();
  const auto startOf = [&](size_t part) {
    Expr start;
    for (mlir::Value earlier : concat.getParts().take_front(part)) start = start + ir::shapeOf(earlier)[axis];
    return start;
  };
  if (endPart - firstPart == 1) {
    at[axis] = at[axis] - startOf(firstPart);
    return with(lanes_).read(concat.getParts()[firstPart], at);
  }
  const size_t middle = (firstPart + endPart) / 2;
  const Expr guard = at[axis] - startOf(middle);
  if (kernel_.avoidsBranches() && isRotation(concat)) {
    at[axis] = mod(at[axis], startOf(1));
    Elements inner = with(lanes_);
    const Val first = inner.read(concat.getParts()[0], at);
    const Val second = inner.read(concat.getParts()[1], at);
    return select(kernel_.allHold({&guard, 1}, lanes_), second, first);
  }
  return choose(
      {&guard, 1}, [&](Elements& from) { return from.readConcat(concat, at, middle, endPart); },
      [&](Elements& from) { return from.readConcat(concat, at, firstPart, middle); });
}

Val Elements::choose(std::span<const Expr> guards, const std::function<Val(Elements&)>& ifAllHold,
                     const std::function<Val(Elements&)>& otherwise) {
  if (llvm::all_of(guards, ir::provablyNonNegative)) return ifAllHold(*this);
  if (llvm::any_of(guards, [](const Expr& guard) { return ir::provablyNonNegative(-guard - 1); }))
    return otherwise(*this);
  const Val holds = kernel_.allHold(guards, lanes_);
  if (holds.lanes() == 1) {
    return kernel_.ifElse(
        holds, [&] { return Vals{ifAllHold(*this).spread(lanes_.count)}; },
        [&] { return Vals{otherwise(*this).spread(lanes_.count)}; })[0];
  }
  const auto side = [&](Val taken, const std::function<Val(Elements&)>& evaluate) {
    Elements masked = with({lanes_.count, lanes_.index, lanes_.mask ? lanes_.mask & taken : taken});
    mlir::Type type;
    const auto some = [&] {
      const Val value = evaluate(masked).spread(lanes_.count);
      type = value.type();
      return Vals{value};
    };
    return kernel_.ifElse(anyLane(masked.lanes_.mask), some,
                          [&] { return Vals{kernel_.make<mlir::LLVM::ZeroOp>(type)}; })[0];
  };
  const Val first = side(holds, ifAllHold);
  return select(holds, first, side(~holds, otherwise));
}

}  // namespace planish::codegen
