#include "targets/gpu/plan.h"

#include <numeric>
#include <set>

#include "passes/passes.h"

namespace planish::gpu {
namespace {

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
  for (const Expr& start : passes::bufferStarts(fusion.op())) bounds.insert(magnitude(start));
  for (mlir::Operation& op : fusion.body()) {
    llvm::for_each(op.getResults(), addTensor);
    for (const mlir::NamedAttribute& attribute : op.getAttrs())
      if (const auto formulas = mlir::dyn_cast<ir::ExprsAttr>(attribute.getValue()))
        for (const Expr& formula : formulas.value())
          bounds.insert(magnitude(formula.at(ir::indicesOver(ir::shapeOf(op.getResult(0))))));
  }
  return std::accumulate(bounds.begin(), bounds.end(), Expr());
}

}  // namespace

std::vector<mlir::Type> BlockKernel::parameterTypes() {
  return std::vector(fusion().body().getNumArguments() + 3, pointerType(kGlobalSpace));
}

void BlockKernel::beginWith(const Vals& parameters) {
  begin({.buffers = {parameters.begin(), parameters.end() - 2},
         .sizes = parameters.end()[-2],
         .status = parameters.back(),
         .bufferAlignment = kChunkBytes,
         .inputsAreSettled = false});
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
  Plan wide = plans.back();
  wide.indexBits = 64;
  wide.description += ", 64-bit indices";
  wide.applies = 1 - fits;
  if (fits == 0) plans.clear();
  for (Plan& plan : plans) plan.applies = plan.applies * fits;
  plans.push_back(std::move(wide));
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
