#include "targets/cuda/instructions.h"

#include <llvm/ADT/StringExtras.h>
#include <llvm/Support/FormatVariadic.h>

#include "targets/common/scalar_ops.h"

namespace planish::cuda {
namespace {

using Types = llvm::SmallVector<mlir::Type>;

// Tensor cores cut off the bits that tf32 lacks. Without rounding first, that would shrink every product.
constexpr int kDroppedBits = 0x1FFF;

std::string constraintFor(mlir::Type type) { return type.isF32() ? "f" : type.isInteger(32) ? "r" : "l"; }

// With `updates`, the first arguments are the registers of the results.
Vals emit(Code& code, const std::string& text, const Vals& arguments, llvm::ArrayRef<mlir::Type> results,
          bool isOrdered, bool updates = false) {
  std::vector<std::string> constraints;
  for (const mlir::Type type : results) constraints.push_back("=" + constraintFor(type));
  for (const auto [i, argument] : llvm::enumerate(arguments))
    constraints.push_back(updates && i < results.size() ? std::to_string(i) : constraintFor(argument.type()));
  if (isOrdered) constraints.emplace_back("~{memory}");
  return code.assembly(text, llvm::join(constraints, ","), results, arguments, isOrdered);
}

// "{$2, $3}".
std::string operandList(size_t first, size_t count) {
  std::string text;
  for (size_t i = first; i < first + count; ++i) text += (i == first ? "{$" : ", $") + std::to_string(i);
  return text + "}";
}

std::string nameOf(Arithmetic arithmetic) {
  if (arithmetic == Arithmetic::i8) return "s8";
  return arithmetic == Arithmetic::f16 ? "f16" : arithmetic == Arithmetic::bf16 ? "bf16" : "tf32";
}

std::string nameOfSums(Arithmetic arithmetic) { return arithmetic == Arithmetic::i8 ? "s32" : "f32"; }

Vals multiplyOnce(Arithmetic arithmetic, const Vals& left, const Vals& right, const Vals& sums) {
  Code& code = sums[0].code();
  Vals arguments = left;
  llvm::append_range(arguments, right);
  llvm::append_range(arguments, sums);
  const std::string text =
      llvm::formatv("mma.sync.aligned.m16n8k{0}.row.col.{6}.{1}.{1}.{6} {2}, {3}, {4}, {5};",
                    2 * chunkElements(arithmetic), nameOf(arithmetic), operandList(0, 4), operandList(4, 4),
                    operandList(8, 2), operandList(10, 4), nameOfSums(arithmetic));
  return emit(code, text, arguments, Types(4, sums[0].type()), false);
}

// Counted in chunks: a tile's address, from one 8x8 matrix to the next along K, and from 8 rows to the next.
Val describe(Val address, int64_t alongDepth, bool isSwizzled) {
  constexpr int64_t kAlongRows = 8 * gpu::kStepChunks;
  const int64_t fields = alongDepth << 16 | kAlongRows << 32 | (isSwizzled ? int64_t{1} << 62 : 0);
  return convertUnsigned(shiftRightUnsigned(address & 0x3FFFF, 4), address.code().integerType(64)) + fields;
}

Val describePacked(Val address, int chunk) {
  return describe(address, gpu::kPackedColumns, false) + chunk * gpu::kPackedColumns;
}

// Several wgmma instructions in one piece of assembly, so that nothing touches their sums in between.
class GroupProducts {
 public:
  GroupProducts(Arithmetic arithmetic, const Vals& sums)
      : arithmetic_(arithmetic), count_(sums.size()), arguments_(sums) {}

  // `left` is a description or four registers, and `right` a description.
  void add(const Vals& left, Val right, bool keepsSums = true, bool isRightTransposed = false) {
    const size_t next = count_ + arguments_.size();
    const std::string signs = arithmetic_ == Arithmetic::i8 ? "" : ", 1, 1";
    const std::string transposes = toText(left.size() == 1 ? ", 0, " : ", ", isRightTransposed ? 1 : 0);
    text_ +=
        llvm::formatv("wgmma.mma_async.sync.aligned.m64n{0}k{1}.{8}.{2}.{2} {3}, {4}, ${5}, {6}{7};\n",
                      2 * count_, 2 * chunkElements(arithmetic_), nameOf(arithmetic_), operandList(0, count_),
                      left.size() == 1 ? toText("$", next) : operandList(next, left.size()),
                      next + left.size(), keepsSums ? 1 : 0,
                      signs + (isHalf(storageOf(arithmetic_)) ? transposes : ""), nameOfSums(arithmetic_));
    llvm::append_range(arguments_, left);
    arguments_.push_back(right);
  }

  Vals start() const {
    Code& code = arguments_[0].code();
    return emit(code, "wgmma.fence.sync.aligned;\n" + text_ + "wgmma.commit_group.sync.aligned;", arguments_,
                Types(count_, arguments_[0].type()), true, true);
  }

 private:
  Arithmetic arithmetic_;
  size_t count_;
  Vals arguments_;
  std::string text_;
};

}  // namespace

Vals ptx(Code& code, const std::string& text, const Vals& arguments, llvm::ArrayRef<mlir::Type> results) {
  return emit(code, text, arguments, results, true);
}

Val sharedAddress(const Pointer& pointer) {
  Code& code = pointer.address().code();
  return code.make<mlir::LLVM::PtrToIntOp>(code.integerType(32), pointer.address().mlir());
}

void meetWarp(Code& code) { ptx(code, "bar.warp.sync -1;"); }

Val uniform(Val word) {
  return ptx(word.code(), "shfl.sync.idx.b32 $0, $1, 0, 31, -1;", {word}, {word.type()})[0];
}

Val inWholeWarp(Val condition) {
  Code& code = condition.code();
  return code.call("llvm.nvvm.vote.all.sync", condition.type(), {code.i32(-1), condition});
}

void setRegisters(Code& code, int count, bool isMore) {
  ptx(code, toText("setmaxnreg.", isMore ? "inc" : "dec", ".sync.aligned.u32 ", count, ";"));
}

void startCopy(Val to, const gpu::Chunk& from) {
  ptx(to.code(), "cp.async.cg.shared.global [$0], [$1], 16, $2;",
      {to, from.address.address(), select(from.exists, to.like(gpu::kChunkBytes), 0)});
}

void awaitCopies(Code& code) { ptx(code, "cp.async.wait_all;"); }

void fenceBulkCopies(Code& code) { ptx(code, "fence.proxy.async.shared::cta;"); }

void Barrier::initialize(int arrivals) const {
  ptx(address_.code(), "mbarrier.init.shared.b64 [$0], $1;", {address_, address_.like(arrivals)});
}

void Barrier::arrive() const { ptx(address_.code(), "mbarrier.arrive.shared.b64 _, [$0];", {address_}); }

void Barrier::arriveExpecting(Val bytes) const {
  ptx(address_.code(), "mbarrier.arrive.expect_tx.shared.b64 _, [$0], $1;", {address_, bytes});
}

void Barrier::arriveAfterCopies() const {
  ptx(address_.code(), "cp.async.mbarrier.arrive.noinc.shared.b64 [$0];", {address_});
}

void Barrier::startBulkCopy(Val to, const Pointer& from, Val bytes) const {
  ptx(to.code(), "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [$0], [$1], $2, [$3];",
      {to, from.address(), bytes, address_});
}

void Barrier::startTileCopy(Val to, Val map, Val firstRow, Val firstByte) const {
  ptx(to.code(),
      "cp.async.bulk.tensor.2d.shared::cluster.global.tile.mbarrier::complete_tx::bytes [$0], [$1, {$2, "
      "$3}], [$4];",
      {to, map, firstByte, firstRow, address_});
}

void Barrier::startSending(Val rank, Val to, Val from, int bytes) const {
  const auto remote = [&](Val address) {
    return emit(to.code(), "mapa.shared::cluster.u32 $0, $1, $2;", {address, rank}, {to.type()}, false)[0];
  };
  ptx(to.code(),
      "cp.async.bulk.shared::cluster.shared::cta.mbarrier::complete_tx::bytes [$0], [$1], $2, [$3];",
      {remote(to), from, to.like(bytes), remote(address_)});
}

void Barrier::await(Val phase, bool sleeps) const {
  ptx(phase.code(),
      std::string("{ .reg .pred done; again: mbarrier.") + (sleeps ? "try_wait" : "test_wait") +
          ".parity.shared.b64 done, [$0], $1; @!done bra again; }",
      {address_, phase & 1});
}

Vals loadMatrices(Val address, bool transposed) {
  return ptx(address.code(),
             std::string("ldmatrix.sync.aligned.m8n8.x4") + (transposed ? ".trans" : "") + ".shared.b16 " +
                 operandList(0, 4) + ", [$4];",
             {address}, Types(4, address.type()));
}

Val packPair(Arithmetic arithmetic, Val first, Val second) {
  Code& code = first.code();
  return emit(code, "cvt.rn." + nameOf(arithmetic) + "x2.f32 $0, $2, $1;", {first, second},
              {code.integerType(32)}, false)[0];
}

Val packRemainders(Arithmetic arithmetic, Val pair, Val first, Val second) {
  Code& code = pair.code();
  const Val packed = codegen::fromStorage(
      reinterpret(pair, Code::vectorType(code.storageType(storageOf(arithmetic)), 2)), storageOf(arithmetic));
  return packPair(arithmetic, first - packed[0], second - packed[1]);
}

Val lowPart(Val bits) {
  const auto real = [&](Val x) { return bitcast(x, bits.code().f32Type()); };
  // Both parts have the number's sign, and neither is 0 or NaN unless it is. So all three products with an
  // infinity agree.
  const Val rest = codegen::intrinsic(
      "llvm.minnum", {real(bits) - real(bits & ~kDroppedBits), std::numeric_limits<float>::max()});
  return bitcast(fma(real(bits), 0x1p-40, rest), bits.elementType()) + (kDroppedBits + 1) / 2;
}

Fragment::Fragment(Arithmetic arithmetic, std::span<const Val> registers)
    : high(registers.begin(), registers.end()) {
  for (Val& bits : high) {
    Code& code = bits.code();
    if (arithmetic == Arithmetic::splitTf32) low.push_back(lowPart(bits));
    if (arithmetic == Arithmetic::tf32)
      bits = emit(code, "cvt.rna.tf32.f32 $0, $1;", {bitcast(bits, code.f32Type())}, {bits.type()}, false)[0];
  }
}

void multiplyAdd(Arithmetic arithmetic, const Fragment& left, const Fragment& right, std::span<Val> sums) {
  if (arithmetic != Arithmetic::splitTf32) {
    llvm::copy(multiplyOnce(arithmetic, left.high, right.high, {sums.begin(), sums.end()}), sums.begin());
    return;
  }
  // Tensor cores round their sums toward zero, so the long sum is kept outside them.
  Vals part = multiplyOnce(arithmetic, left.low, right.high, Vals(4, sums[0].like(0)));
  part = multiplyOnce(arithmetic, left.high, right.low, part);
  part = multiplyOnce(arithmetic, left.high, right.high, part);
  for (const auto [sum, term] : llvm::zip(sums, part)) sum = sum + term;
}

Vals startGroupProduct(Arithmetic arithmetic, Val left, Val right, const Vals& sums) {
  GroupProducts products(arithmetic, sums);
  for (int chunk = 0; chunk < gpu::kStepChunks; chunk += 2)
    products.add({describe(left, 1, true) + chunk}, describePacked(right, chunk));
  return products.start();
}

Vals startSplitGroupProduct(std::span<const Fragment> left, Val right, Val lowRight, const Vals& sums) {
  GroupProducts products(Arithmetic::splitTf32, sums);
  // The small terms come first, so that they lose nothing to the large ones' rounding.
  for (const auto [i, fragment] : llvm::enumerate(left)) {
    products.add(fragment.low, describePacked(right, 2 * i), i > 0);
    products.add(fragment.high, describePacked(lowRight, 2 * i));
  }
  for (const auto [i, fragment] : llvm::enumerate(left))
    products.add(fragment.high, describePacked(right, 2 * i));
  return products.start();
}

Vals startRowProducts(Arithmetic arithmetic, SwizzledTile left, SwizzledTile right, int depth,
                      const Vals& sums) {
  GroupProducts products(arithmetic, sums);
  for (int chunk = 0; chunk < depth / chunkElements(arithmetic); chunk += 2) {
    const auto at = [&](SwizzledTile tile) {
      return describe(tile.firstRow, 1, true) +
             (chunk / gpu::kStepChunks * tile.panelRows * gpu::kStepChunks + chunk % gpu::kStepChunks);
    };
    products.add({at(left)}, at(right), chunk > 0);
  }
  return products.start();
}

Vals startAddingRows(Arithmetic arithmetic, const Vals& weights, SwizzledTile rows, const Vals& sums) {
  GroupProducts products(arithmetic, sums);
  for (auto first = weights.begin(); first != weights.end(); first += 4)
    products.add({first, first + 4},
                 describe(rows.firstRow, rows.panelRows * gpu::kStepChunks, true) +
                     (first - weights.begin()) * 4 * gpu::kStepChunks,
                 true, true);
  return products.start();
}

Vals awaitGroupProducts(const Vals& sums, int pending) {
  Code& code = sums[0].code();
  return emit(code, "wgmma.wait_group.sync.aligned " + std::to_string(pending) + ";", sums,
              Types(sums.size(), sums[0].type()), true, true);
}

}  // namespace planish::cuda
