// Loads, stores and barriers.
#include <mlir/IR/TypeUtilities.h>

#include <numeric>

#include "targets/gpu/plan.h"
#include "targets/spirv/calls.h"
#include "targets/spirv/function_writer.h"

namespace planish::spirv {
namespace {

namespace LLVM = mlir::LLVM;
using gpu::kChunkBytes;
using enum spv::Op;

constexpr int kChunkWords = kChunkBytes / 4;

bool isShared(mlir::Value pointer) { return bitsOf(pointer.getType()) == 32; }

int lanesIn(mlir::Type type) {
  const auto vector = mlir::dyn_cast<mlir::VectorType>(type);
  return vector ? static_cast<int>(vector.getNumElements()) : 1;
}

std::optional<int64_t> constantOffset(LLVM::GEPOp op) {
  auto index = op.getDynamicIndices()[0].getDefiningOp<mlir::arith::ConstantIntOp>();
  if (!index) return std::nullopt;
  return index.value() * (bitsOf(op.getElemType()) / 8);
}

}  // namespace

// Its memory has a type, and a store must fill whole elements: on Metal, writing a part of a vector may write
// the rest too. So the array holds chunks if every store allows that, and else words.
SharedArray::SharedArray(Module& module, mlir::ModuleOp functions, int bytes) {
  if (bytes == 0) return;
  words = kChunkWords;
  functions.walk([&](LLVM::StoreOp store) {
    const mlir::Type type = store.getValue().getType();
    if (isShared(store.getAddr()) &&
        std::gcd<int64_t>(*store.getAlignment(), lanesIn(type) * bitsOf(type) / 8) < kChunkBytes)
      words = 1;
  });
  const Id element = module.vectorType(module.integerType(32), words);
  const Id array =
      module.declare(OpTypeArray, {element, module.integer(32, gpu::divideUp(bytes, 4 * words))});
  variable = module.variable(spv::StorageClass::Workgroup, array);
}

void FunctionWriter::barrier() {
  using enum spv::MemorySemanticsMask;
  auto semantics = WorkgroupMemory | (module_.profile().isOpenCl() ? SequentiallyConsistent : AcquireRelease);
  if (module_.usesMatrices()) semantics = semantics | MakeAvailable | MakeVisible;
  statement(OpControlBarrier, {u32(spv::Scope::Workgroup), u32(spv::Scope::Workgroup), u32(semantics)});
}

Ids FunctionWriter::offsetAddresses(LLVM::GEPOp op) {
  const int bits = bitsOf(op.getType());
  const Id type = module_.integerType(bits);
  const mlir::Value index = op.getDynamicIndices()[0];
  const Ids bases = lanesOf(op.getBase());
  Ids offsets = lanesOf(index);
  for (Id& offset : offsets)
    offset = compute(OpIMul, type,
                     {resize(offset, bitsOf(index.getType()), bits, true),
                      module_.integer(bits, bitsOf(op.getElemType()) / 8)});
  Ids addresses;
  for (int lane = 0; lane < lanesIn(op.getType()); ++lane)
    addresses.push_back(compute(OpIAdd, type, {bases[lane % bases.size()], offsets[lane % offsets.size()]}));
  return addresses;
}

// Constant offsets stay apart, so that a driver can make them part of the instruction.
FunctionWriter::Place FunctionWriter::placeOf(mlir::Value pointer, int lane) {
  auto op = pointer.getDefiningOp<LLVM::GEPOp>();
  if (const auto offset = op ? constantOffset(op) : std::nullopt) {
    Place place = placeOf(op.getBase(), lane);
    place.displacement += *offset;
    return place;
  }
  return {lanesOf(pointer)[lane], 0, isShared(pointer)};
}

FunctionWriter::Pieces FunctionWriter::piecesOf(const Place& place, mlir::Type element, int lanes,
                                                int64_t alignment) const {
  const int bytes = lanes * bitsOf(element) / 8;
  const int widest = static_cast<int>(std::gcd<int64_t>(std::gcd(bytes, kChunkBytes), alignment));
  if (place.isShared) {
    const int words = widest == kChunkBytes ? shared_.words : 1;
    return {word_, words, bytes / 4 / words};
  }
  // Four 8- or 16-bit numbers would not fill a chunk.
  if (bitsOf(element) < 32 && widest >= 4) element = word_;
  return {element, widest * 8 / bitsOf(element), bytes / widest};
}

Id FunctionWriter::pointerTo(const Place& place, Id type) {
  const bool isOpenCl = module_.profile().isOpenCl();
  const int bits = place.isShared ? 32 : 64;
  const Id number = module_.integerType(bits);
  const auto plus = [&](Id x, int64_t amount) {
    return amount == 0 ? x : compute(OpIAdd, number, {x, module_.integer(bits, amount)});
  };
  if (!place.isShared) {
    const auto storage =
        isOpenCl ? spv::StorageClass::CrossWorkgroup : spv::StorageClass::PhysicalStorageBuffer;
    return compute(OpConvertUToPtr, module_.pointerType(storage, type),
                   {plus(place.address, place.displacement)});
  }
  const int elementBytes = 4 * shared_.words;
  const int64_t within = place.displacement % elementBytes;
  const Id first = compute(OpShiftRightArithmetic, number,
                           {plus(place.address, within), u32(llvm::Log2_32(elementBytes))});
  Operands path{shared_.variable, plus(first, place.displacement / elementBytes)};
  if (type != module_.vectorType(number, shared_.words)) {
    const Id word = compute(OpShiftRightLogical, number, {plus(place.address, within), u32(2)});
    path.emplace_back(compute(OpBitwiseAnd, number, {word, u32(kChunkWords - 1)}));
  }
  if (isOpenCl) path.insert(path.begin() + 1, u32(0));
  return compute(isOpenCl ? OpInBoundsPtrAccessChain : OpAccessChain,
                 module_.pointerType(spv::StorageClass::Workgroup, type), path);
}

Operands FunctionWriter::accessOperands(const Place& place, int bytes) const {
  if (!place.isShared) return {spv::MemoryAccessMask::Aligned, bytes};
  // PoCL would move a load past barriers, into the only branch that uses it.
  if (module_.profile().isOpenCl()) return {spv::MemoryAccessMask::Volatile};
  return module_.usesMatrices() ? Operands{spv::MemoryAccessMask::NonPrivatePointer} : Operands{};
}

Ids FunctionWriter::load(Place place, mlir::Type element, int lanes, int64_t alignment) {
  const Pieces pieces = piecesOf(place, element, lanes, alignment);
  const Id part = module_.typeOf(pieces.element);
  const Id type = module_.vectorType(part, pieces.lanes);
  Ids loaded;
  for (int i = 0; i < pieces.count; ++i, place.displacement += pieces.bytes()) {
    Operands operands = accessOperands(place, pieces.bytes());
    operands.insert(operands.begin(), pointerTo(place, type));
    llvm::append_range(loaded, unpack(emit(OpLoad, type, operands), part, pieces.lanes));
  }
  return regroup(loaded, pieces.element, element);
}

void FunctionWriter::store(Place place, mlir::Type element, const Ids& lanes, int64_t alignment) {
  const Pieces pieces = piecesOf(place, element, lanes.size(), alignment);
  const Id part = module_.typeOf(pieces.element);
  const Ids parts = regroup(lanes, element, pieces.element);
  for (int i = 0; i < pieces.count; ++i, place.displacement += pieces.bytes()) {
    Operands operands{pointerTo(place, module_.vectorType(part, pieces.lanes)),
                      pack(part, llvm::ArrayRef(parts).slice(i * pieces.lanes, pieces.lanes))};
    llvm::append_range(operands, accessOperands(place, pieces.bytes()));
    statement(OpStore, operands);
  }
}

Ids FunctionWriter::eachActiveLane(mlir::Value pointers, mlir::Value mask, mlir::Type element, bool loads,
                                   const std::function<Ids(Place, int lane)>& use) {
  const bool isScattered = lanesIn(pointers.getType()) > 1;
  const Ids types(loads ? 1 : 0, module_.typeOf(element));
  Ids results;
  for (const auto [lane, isActive] : llvm::enumerate(lanesOf(mask))) {
    Place place = placeOf(pointers, isScattered ? lane : 0);
    if (!isScattered) place.displacement += lane * bitsOf(element) / 8;
    const auto active = [&] { return use(place, lane); };
    const auto idle = [&] { return Ids(types.size(), module_.constant(element, 0)); };
    llvm::append_range(results,
                       isActive == module_.integer(1, 1) ? active() : branch(isActive, types, active, idle));
  }
  return results;
}

std::optional<Ids> FunctionWriter::access(mlir::Operation& op) {
  const auto loadLanes = [&](mlir::Value pointers, mlir::Value mask) {
    const mlir::Type element = mlir::getElementTypeOrSelf(op.getResult(0));
    return eachActiveLane(pointers, mask, element, true,
                          [&](Place place, int) { return load(place, element, 1, kChunkBytes); });
  };
  const auto storeLanes = [&](mlir::Value pointers, mlir::Value mask, mlir::Value value) {
    const mlir::Type element = mlir::getElementTypeOrSelf(value);
    return eachActiveLane(pointers, mask, element, false, [&](Place place, int lane) {
      store(place, element, {lanesOf(value)[lane]}, kChunkBytes);
      return Ids();
    });
  };
  return llvm::TypeSwitch<mlir::Operation*, std::optional<Ids>>(&op)
      .Case([&](LLVM::GEPOp offset) { return offsetAddresses(offset); })
      .Case([&](LLVM::LoadOp whole) {
        return load(placeOf(whole.getAddr()), mlir::getElementTypeOrSelf(whole.getType()),
                    lanesIn(whole.getType()), *whole.getAlignment());
      })
      .Case([&](LLVM::StoreOp whole) {
        store(placeOf(whole.getAddr()), mlir::getElementTypeOrSelf(whole.getValue()),
              lanesOf(whole.getValue()), *whole.getAlignment());
        return Ids();
      })
      .Case([&](LLVM::AtomicRMWOp atomic) {
        const Place place = placeOf(atomic.getPtr());
        const Id word = module_.integerType(32);
        return Ids{
            emit(atomic.getBinOp() == LLVM::AtomicBinOp::add ? OpAtomicIAdd : OpAtomicSMax, word,
                 {pointerTo(place, word), u32(place.isShared ? spv::Scope::Workgroup : spv::Scope::Device),
                  u32(spv::MemorySemanticsMask::MaskNone), idOf(atomic.getVal())})};
      })
      .Case([&](LLVM::MaskedLoadOp some) { return loadLanes(some.getData(), some.getMask()); })
      .Case([&](LLVM::masked_gather some) { return loadLanes(some.getPtrs(), some.getMask()); })
      .Case([&](LLVM::MaskedStoreOp some) {
        return storeLanes(some.getData(), some.getMask(), some.getValue());
      })
      .Case([&](LLVM::masked_scatter some) {
        return storeLanes(some.getPtrs(), some.getMask(), some.getValue());
      })
      .Default(std::nullopt);
}

void FunctionWriter::accessMatrix(LLVM::CallIntrinsicOp call) {
  assert(shared_.words == kChunkWords);
  const mlir::ValueRange arguments = call.getArgs();
  const Place place = placeOf(arguments[0]);
  Operands operands{pointerTo(place, module_.vectorType(module_.integerType(32), kChunkWords)),
                    idOf(arguments[2]), idOf(arguments[1])};
  llvm::append_range(operands, accessOperands(place, kChunkBytes));
  if (call.getIntrin() == calls::kLoadMatrix)
    return define(call->getResults(),
                  emit(khr::kMatrixLoad, module_.typeOf(call->getResult(0).getType()), operands));
  operands.insert(operands.begin() + 1, idOf(arguments[3]));
  statement(khr::kMatrixStore, operands);
}

}  // namespace planish::spirv
