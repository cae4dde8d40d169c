// Runs SPIR-V through Vulkan, which on an Apple machine is MoltenVK over Metal.
#pragma once

#include "runtime/driver.h"

namespace planish {

std::vector<DeviceInfo> listVulkanDevices();
Driver& vulkanDriver(int ordinal);

std::vector<DeviceInfo> listMetalDevices();
Driver& metalDriver(int ordinal);

}  // namespace planish
