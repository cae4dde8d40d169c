// Lets outputs take the memory of inputs. A kernel may overwrite an input if no later one reads it, and if it
// reads each element only to compute the element in the same place.
#include "ir/index_maps.h"
#include "passes/passes.h"

namespace planish::passes {
namespace {

using ir::FusionOp;

bool isPointwise(mlir::Value inner) {
  return llvm::all_of(inner.getUsers(), [](mlir::Operation* user) {
    return mlir::isa<ir::YieldOp>(user) ||
           (mlir::isa<ir::MapOp, ir::CopyOp>(user) && isPointwise(user->getResult(0)));
  });
}

bool isMap(FusionOp fusion) {
  return llvm::none_of(*fusion.getBody(), [](mlir::Operation& op) {
    return ir::isHero(&op) || op.hasAttr(kRowProgramAttribute);
  });
}

// Also if it does not read `value` at all.
bool readsPointwise(FusionOp fusion, mlir::Value value) {
  return llvm::all_of(llvm::zip(fusion.getInputs(), fusion.getBody()->getArguments()), [&](const auto& pair) {
    return std::get<0>(pair) != value || (isMap(fusion) && isPointwise(std::get<1>(pair)));
  });
}

bool overwrites(mlir::Operation* op) { return op->hasAttr(ir::kOverwritesAttribute); }

// Null if the block does not read it.
mlir::Value overwrittenBy(ir::Graph& graph, ir::OutputOp output) {
  for (ir::InputOp input : graph.body().getOps<ir::InputOp>())
    if (!input->hasAttr(ir::kVariableAttribute) && input.getPosition() == output.getPosition()) return input;
  return {};
}

// Its body has an argument for each input, and then for each result but the first.
FusionOp makeFusion(mlir::OpBuilder& builder, mlir::Location location, mlir::TypeRange results,
                    llvm::ArrayRef<mlir::Value> inputs) {
  auto fusion = FusionOp::create(builder, location, results, inputs);
  mlir::Block* body = builder.createBlock(&fusion.getRegion());
  llvm::SmallVector<bool> areConstant;
  for (const mlir::Value input : inputs) {
    auto source = input.getDefiningOp<FusionOp>();
    areConstant.push_back(source ? isConstantFusion(source) : !!input.getDefiningOp<ir::ConstantOp>());
    body->addArgument(input.getType(), location);
  }
  for (const mlir::Type type : results.drop_front()) body->addArgument(type, location);
  areConstant.resize(body->getNumArguments());
  fusion->setAttr(kConstantInputsAttribute, builder.getDenseBoolArrayAttr(areConstant));
  fusion->setAttr(kInPlaceAttribute, builder.getUnitAttr());
  return fusion;
}

void copyAtEnd(ir::Graph& graph, ir::OutputOp output) {
  auto builder = mlir::OpBuilder::atBlockEnd(&graph.body());
  const mlir::Value source = output.getSource();
  FusionOp fusion = makeFusion(builder, source.getLoc(), source.getType(), source);
  auto copy =
      ir::CopyOp::create(builder, source.getLoc(), source.getType(), fusion.getBody()->getArgument(0));
  ir::YieldOp::create(builder, source.getLoc(), copy.getResult());
  output->moveAfter(fusion);
  output->setOperand(0, fusion.getResult(0));
}

// The last of `members` takes in the others, and also writes those that are outputs.
void merge(llvm::ArrayRef<FusionOp> members) {
  FusionOp last = members.back();
  llvm::SetVector<mlir::Value> inputs;
  llvm::SmallVector<mlir::Value> results{last.getResult(0)};
  for (FusionOp member : members) {
    inputs.insert_range(member.getInputs());
    if (member != last && llvm::any_of(member->getUsers(), overwrites))
      results.push_back(member.getResult(0));
  }
  for (FusionOp member : members) inputs.remove(member.getResult(0));

  mlir::OpBuilder builder(last);
  FusionOp merged =
      makeFusion(builder, last.getLoc(), mlir::ValueRange(results).getTypes(), inputs.getArrayRef());
  mlir::IRMapping inside;
  inside.map(inputs, merged.getBody()->getArguments());
  for (FusionOp member : members) {
    for (const auto [input, argument] : llvm::zip(member.getInputs(), member.getBody()->getArguments()))
      inside.map(argument, inside.lookup(input));
    for (mlir::Operation& op : member.getBody()->without_terminator()) builder.clone(op, inside);
    inside.map(member.getResult(0), inside.lookup(member.getBody()->getTerminator()->getOperand(0)));
  }
  ir::YieldOp::create(builder, last.getLoc(), llvm::map_to_vector(results, [&](mlir::Value result) {
                        return inside.lookup(result);
                      }));
  for (auto [before, after] : llvm::zip(results, merged.getResults())) before.replaceAllUsesWith(after);
  for (FusionOp member : llvm::reverse(members)) member.erase();
}

// For each input that is overwritten, the kernel that does it.
using Writers = llvm::DenseMap<mlir::Value, FusionOp>;

// `last`, after the earlier maps that only it needs, element by element.
std::vector<FusionOp> groupEndingWith(FusionOp last, llvm::ArrayRef<FusionOp> earlier,
                                      const Writers& writers) {
  std::vector<FusionOp> members{last};
  const auto isMember = [&](mlir::Operation* op) { return llvm::is_contained(members, op); };
  for (FusionOp fusion : llvm::reverse(earlier)) {
    const mlir::Value result = fusion.getResult(0);
    const auto allows = [&](mlir::Operation* user) {
      return overwrites(user) || (isMember(user) && readsPointwise(mlir::cast<FusionOp>(user), result));
    };
    const auto isStillThere = [&](mlir::Value input) {
      const FusionOp writer = writers.lookup(input);
      return !writer || last->isBeforeInBlock(writer) ||
             ((writer == fusion || isMember(writer)) && readsPointwise(fusion, input));
    };
    if (result.getType() == last.getResult(0).getType() && isMap(fusion) &&
        llvm::any_of(result.getUsers(), isMember) && llvm::all_of(result.getUsers(), allows) &&
        llvm::all_of(fusion.getInputs(), isStillThere))
      members.push_back(fusion);
  }
  return {members.rbegin(), members.rend()};
}

}  // namespace

void writeInPlace(ir::Graph& graph) {
  Writers writers;
  for (ir::OutputOp output : llvm::to_vector(graph.body().getOps<ir::OutputOp>())) {
    const mlir::Value input = overwrites(output) ? overwrittenBy(graph, output) : nullptr;
    if (!input) continue;
    auto writer = output.getSource().getDefiningOp<FusionOp>();
    const auto isLater = [&](mlir::Operation* reader) { return writer->isBeforeInBlock(reader); };
    if (llvm::any_of(input.getUsers(), isLater) || !readsPointwise(writer, input))
      copyAtEnd(graph, output);
    else
      writer->setAttr(kInPlaceAttribute, graph.builder().getUnitAttr());
    writers[input] = output.getSource().getDefiningOp<FusionOp>();
  }

  std::vector<std::vector<FusionOp>> groups;
  for (std::vector<FusionOp> rest = runTimeFusions(graph); !rest.empty();) {
    const FusionOp last = rest.back();
    rest.pop_back();
    if (!last->hasAttr(kInPlaceAttribute) || !isMap(last)) continue;
    const std::vector<FusionOp>& members = groups.emplace_back(groupEndingWith(last, rest, writers));
    std::erase_if(rest, [&](FusionOp fusion) { return llvm::is_contained(members, fusion); });
  }
  for (const std::vector<FusionOp>& members : groups)
    if (members.size() > 1) merge(members);
}

}  // namespace planish::passes
