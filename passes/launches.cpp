// Lets neighbouring fusions that do not depend on each other run side by side, in one launch.
#include "passes/passes.h"

namespace planish::passes {
namespace {

constexpr const char* kJoinsAttribute = "joins";
constexpr size_t kMostJoined = 4;

// Attention has variants and clusters, which only one member of a launch can have.
bool attends(ir::FusionOp fusion) { return !fusion.getBody()->getOps<ir::AttentionOp>().empty(); }

bool readsCacheApart(ir::FusionOp fusion) {
  return llvm::any_of(*fusion.getBody(), [](mlir::Operation& op) { return op.hasAttr(kCachedAttribute); });
}

// Whether it reads the input or the variable whose memory `store` writes.
bool readsInput(ir::FusionOp reader, ir::OutputOp store) {
  return llvm::any_of(reader.getInputs(), [&](mlir::Value input) {
    auto load = input.getDefiningOp<ir::InputOp>();
    return load && load.getPosition() == store.getPosition() &&
           load->hasAttr(ir::kVariableAttribute) == store->hasAttr(ir::kVariableAttribute);
  });
}

// A state's new positions reach their readers through its memory, and not as a value.
bool readsResultOf(ir::FusionOp reader, ir::FusionOp writer) {
  const auto isRead = [&](mlir::Operation* user) {
    if (user == reader) return true;
    auto store = mlir::dyn_cast<ir::OutputOp>(user);
    return store && store->hasAttr(ir::kKeptAttribute) && !readsCacheApart(reader) &&
           readsInput(reader, store);
  };
  return llvm::any_of(writer->getUsers(), isRead);
}

bool overwritesInputOf(ir::FusionOp writer, ir::FusionOp reader) {
  return llvm::any_of(writer->getUsers(), [&](mlir::Operation* user) {
    return user->hasAttr(ir::kOverwritesAttribute) && readsInput(reader, mlir::cast<ir::OutputOp>(user));
  });
}

}  // namespace

void joinLaunches(ir::Graph& fused, const std::function<bool(ir::FusionOp)>& canJoin) {
  std::vector<ir::FusionOp> launch;
  for (ir::FusionOp fusion : runTimeFusions(fused)) {
    const auto conflicts = [&](ir::FusionOp earlier) {
      return readsResultOf(fusion, earlier) || overwritesInputOf(fusion, earlier) ||
             (attends(fusion) && attends(earlier));
    };
    size_t inputs = fusion.getInputs().size();
    for (ir::FusionOp earlier : launch) inputs += earlier.getInputs().size() + 1;
    if (launch.size() == kMostJoined || inputs > kMostKernelInputs || !canJoin(fusion) ||
        llvm::any_of(launch, conflicts))
      launch.clear();
    if (!launch.empty()) fusion->setAttr(kJoinsAttribute, fused.builder().getUnitAttr());
    if (canJoin(fusion)) launch.push_back(fusion);
  }
}

bool joinsEarlierLaunch(ir::FusionOp fusion) { return fusion->hasAttr(kJoinsAttribute); }

std::vector<ir::FusionOp> launchedWith(ir::FusionOp first) {
  std::vector<ir::FusionOp> launch{first};
  for (mlir::Operation* op = first->getNextNode(); op != nullptr && !isConstantFusion(first);
       op = op->getNextNode()) {
    auto fusion = mlir::dyn_cast<ir::FusionOp>(op);
    if (!fusion || isConstantFusion(fusion)) continue;
    if (!joinsEarlierLaunch(fusion)) break;
    launch.push_back(fusion);
  }
  return launch;
}

}  // namespace planish::passes
