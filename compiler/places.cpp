#include "compiler/places.h"

#include "planish/capabilities.h"
#include "runtime/backends.h"
#include "runtime/candidates.h"

namespace planish {

std::vector<Device> placesOf(std::span<const ir::Block> blocks) {
  std::vector<Device> places;
  for (const ir::Block& block : blocks)
    if (const auto place = block.graph->place(); place && !llvm::is_contained(places, *place))
      places.push_back(*place);
  return places;
}

std::vector<std::string> targetsForPlace(Device device, const std::vector<std::string>& named) {
  std::vector<std::string> targets;
  llvm::copy_if(named, std::back_inserter(targets),
                [&](const std::string& target) { return familyOf(target) == familyOf(device.name()); });
  if (targets.empty() || !whyAbsent(device)) targets.push_back(describe(device).target);
  return targets;
}

std::vector<ir::Block> blocksAt(std::optional<Device> place, std::span<const ir::Block> blocks) {
  std::vector<ir::Block> copies;
  for (const ir::Block& block : blocks) {
    ir::Block& copy = copies.emplace_back(block.graph->clone());
    if (block.graph->place() == place)
      copy.exit = block.exit;
    else
      copy.graph->replaceModule(mlir::ModuleOp::create(block.graph->module().getLoc()));
  }
  return copies;
}

}  // namespace planish
