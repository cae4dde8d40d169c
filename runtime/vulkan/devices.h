// The Vulkan devices that can run our kernels, and what each has.
#pragma once

#include "planish/capabilities.h"
#include "runtime/vulkan/api.h"

namespace planish::vulkan {

struct PhysicalDevice {
  VkPhysicalDevice handle = nullptr;
  DeviceInfo info;
  VkPhysicalDeviceLimits limits{};
  uint32_t queueFamily = 0;
  uint32_t timestampBits = 0;
  // Those of the device's extensions that we use.
  std::vector<const char*> extensions;
  bool hasBudget = false;
};

// MoltenVK's are `metal`, and all others `vulkan`. Fails, with the reason, if there are none.
const std::vector<PhysicalDevice>& physicalDevices(DeviceKind kind);

// Turns on all that `info` lists.
VkDevice open(const PhysicalDevice& device);

}  // namespace planish::vulkan
