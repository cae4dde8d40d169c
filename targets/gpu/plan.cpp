#include "targets/gpu/plan.h"

#include <numeric>
#include <set>

#include "passes/passes.h"

namespace planish::gpu {
namespace {

bool hasWorkspace(const Fusion& fusion) { return mlir::isa_and_present<ir::SortOp>(fusion.hero()); }

// No value that arises in computing `e` is larger than this, whatever its indices are.
Expr magnitude(const Expr& e) {
  constexpr int64_t kHuge = int64_t{1} << 32;
  const auto sizeOf = [&](int64_t number) { return std::abs(std::clamp(number, -kHuge, kHuge)); };
  Expr sum = sizeOf(e.constantTerm());
  for (const ir::Term& term : e.terms()) {
    Expr part = sizeOf(term.coefficient);
    for (const ir::AtomRef& atom : term.factors) {
      Expr operands;
      for (const Expr& operand : atom->operands) operands = operands + magnitude(operand);
      if (const auto divisor =
              atom->kind == ir::Atom::Kind::floorDiv ? atom->operands[1].asConstant() : std::nullopt;
          divisor > 0 && operands.isConstant()) {
        sum = sum + operands;
        operands = floorDiv(operands, *divisor);
      }
      const bool isSize =
          !Expr(atom).hasIndices() && atom->bounds.low >= 0 && operands.constantTerm() < kHuge / 4;
      part = part * (isSize ? Expr(atom) : operands);
    }
    sum = sum + part;
  }
  return sum;
}

// A bound on every size, offset and formula in the fusion.
Expr largestIndex(const Fusion& fusion) {
  std::set<Expr, ir::ExprOrder> bounds;
  const auto addTensor = [&](mlir::Value tensor) {
    bounds.insert(magnitude(ir::typeOf(tensor).storedElements()));
  };
  llvm::for_each(fusion.body().getArguments(), addTensor);
  // A sort keeps two entries of up to two words for each element.
  if (hasWorkspace(fusion)) bounds.insert(magnitude(4 * ir::typeOf(fusion.hero()->getOperand(0)).elements()));
  for (const Expr& start : passes::bufferStarts(fusion.op())) bounds.insert(magnitude(start));
  for (mlir::Operation& op : fusion.body()) {
    llvm::for_each(op.getResults(), addTensor);
    for (const mlir::NamedAttribute& attribute : op.getAttrs())
      if (const auto formulas = mlir::dyn_cast<ir::ExprsAttr>(attribute.getValue()))
        for (const Expr& formula : formulas.value())
          // A listed number has 64 bits whatever the indices have.
          if (!formula.isConstant() || !mlir::isa<ir::ElementsOp>(op))
            bounds.insert(magnitude(formula.at(ir::indicesOver(ir::shapeOf(op.getResult(0))))));
  }
  return std::accumulate(bounds.begin(), bounds.end(), Expr());
}

}  // namespace

std::vector<mlir::Type> BlockKernel::parameterTypes() {
  return std::vector(fusion().body().getNumArguments() + (hasWorkspace(fusion()) ? 4 : 3),
                     pointerType(kGlobalSpace));
}

void BlockKernel::beginWith(Vals parameters) {
  if (parameters.size() > parameterTypes().size()) {
    matrixMap_ = parameters.back();
    parameters.pop_back();
  }
  Vals buffers(parameters.begin(), parameters.end() - 2);
  if (hasWorkspace(fusion())) {
    workspace_ = buffers.end()[-2];
    buffers.erase(buffers.end() - 2);
  }
  begin({.buffers = buffers,
         .sizes = parameters.end()[-2],
         .status = parameters.back(),
         .bufferAlignment = kChunkBytes,
         .inputsAreSettled = false});
}

Val BlockKernel::atomic(mlir::LLVM::AtomicBinOp operation, const Pointer& place, Val operand) {
  return make<mlir::LLVM::AtomicRMWOp>(operation, place.address().mlir(), operand.mlir(),
                                       mlir::LLVM::AtomicOrdering::monotonic, "device");
}

void BlockKernel::atomicAccumulate(const Pointer& place, Val term) {
  const Pointer words(place.address(), integerType(32), 4);
  const Val low = convert(term, integerType(32));
  const Val before = atomicAdd(words, low);
  if (term.bits() == 64) atomicAdd(words + 1, convert(term >> 32, low.type()) + carryOf(before, low));
}

std::vector<Expr> workspaceBytesOf(const Fusion& fusion, const std::vector<Plan>& plans) {
  return std::vector(hasWorkspace(fusion) ? 1 : 0, plans[0].workspaceBytes);
}

std::vector<Plan> planVariants(const Expr& work, std::span<const int64_t> samples,
                               const std::function<Plan(int64_t)>& planFor) {
  if (const auto fixed = work.asConstant()) return {planFor(*fixed)};
  std::vector<Plan> plans{planFor(samples[0])};
  Expr untaken = 1;
  for (size_t i = 1; i < samples.size(); ++i) {
    Plan plan = planFor(samples[i]);
    if (plan.description == plans.back().description) continue;

    const Expr isLarger = ir::isAtMost(samples[i - 1] + 1, work);
    plans.back().applies = untaken - isLarger;
    untaken = isLarger;
    plans.push_back(std::move(plan));
  }
  plans.back().applies = untaken;
  return plans;
}

void coverLargeSizes(const Fusion& fusion, std::vector<Plan>& plans) {
  // Threads beyond the edge of a tensor count a little further.
  constexpr int64_t kLimit = (int64_t{1} << 31) - (1 << 24);
  Expr largest;
  for (const ir::FusionOp member : passes::launchedWith(fusion.op()))
    largest = largest + largestIndex(Fusion(member));
  const Expr fits = ir::isAtMost(largest, kLimit);
  if (fits == 1) return;
  const auto first = std::ranges::find_if(plans, &Plan::isContinued);
  const bool areStages = first != plans.end();
  std::vector<Plan> twins(areStages ? first : plans.end() - 1, plans.end());
  for (Plan& wide : twins) {
    wide.indexBits = 64;
    wide.matrix.reset();  // whose coordinates have 32 bits
    wide.description += ", 64-bit indices";
    wide.applies = (areStages ? wide.applies : 1) * (1 - fits);
  }
  if (fits == 0) plans.clear();
  for (Plan& plan : plans) plan.applies = plan.applies * fits;
  llvm::append_range(plans, twins);
}

int lanesDividing(const Expr& extent, DType storage) {
  return static_cast<int>(std::gcd(extent.knownDivisor(), std::min(8, kChunkBytes / byteWidth(storage))));
}

void preload(Elements& elements, const Fusion& fusion, mlir::Value tensor, const Coordinates& at,
             Inputs which) {
  const codegen::Footprint footprint = codegen::footprintOf(tensor, at);
  if (!footprint.padGuards.empty()) return;
  for (const ir::Access& access : footprint.inputs)
    if (fusion.isConstant(access.root) == (which == Inputs::constants))
      elements.fetch(access.root, access.coordinates);
}

}  // namespace planish::gpu
