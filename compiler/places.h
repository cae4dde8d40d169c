// The devices that parts of a graph are placed on, beside the one that its program is loaded on.
#pragma once

#include "ir/graph.h"

namespace planish {

// Each once, in the order of the blocks.
std::vector<Device> placesOf(std::span<const ir::Block> blocks);

// Those of `named` that are for the device's kind, and its own. Fails if that leaves none.
std::vector<std::string> targetsForPlace(Device device, const std::vector<std::string>& named);

// Copies of the blocks, of which those that run elsewhere are empty.
std::vector<ir::Block> blocksAt(std::optional<Device> place, std::span<const ir::Block> blocks);

}  // namespace planish
