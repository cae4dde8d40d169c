// Vulkan's loader, opened when first needed, and the process's one instance.
#pragma once

#define VK_NO_PROTOTYPES
#include <vulkan/vulkan_core.h>

#include <vector>

#include "runtime/os.h"

namespace planish::vulkan {

// VK_KHR_cooperative_matrix, which is newer than Debian's headers.
inline constexpr const char* kMatrixExtension = "VK_KHR_cooperative_matrix";

struct MatrixFeatures {
  int32_t type = 1000506000;
  void* pNext = nullptr;
  VkBool32 isSupported = VK_FALSE;
  VkBool32 isRobust = VK_FALSE;
};

struct MatrixProperties {
  int32_t type = 1000506001;
  void* next = nullptr;
  uint32_t rows = 0;
  uint32_t columns = 0;
  uint32_t depth = 0;
  VkComponentTypeNV left{};
  VkComponentTypeNV right{};
  VkComponentTypeNV sums{};
  VkComponentTypeNV result{};
  VkBool32 saturates = VK_FALSE;
  VkScopeNV scope{};
};

// clang-format off
#define PLANISH_VULKAN_FUNCTIONS(F) \
  F(AllocateCommandBuffers) F(AllocateMemory) F(BeginCommandBuffer) F(BindBufferMemory) F(CmdBindPipeline) \
  F(CmdCopyBuffer) F(CmdDispatch) F(CmdPipelineBarrier) F(CmdPushConstants) F(CmdResetQueryPool) \
  F(CmdWriteTimestamp) F(CreateBuffer) F(CreateCommandPool) F(CreateComputePipelines) F(CreateDevice) \
  F(CreateFence) F(CreatePipelineCache) F(CreatePipelineLayout) F(CreateQueryPool) F(CreateShaderModule) \
  F(DestroyBuffer) F(DestroyCommandPool) F(DestroyFence) F(DestroyPipeline) F(DestroyPipelineCache) \
  F(GetPipelineCacheData) F(DestroyQueryPool) \
  F(DestroyShaderModule) F(EndCommandBuffer) F(EnumerateDeviceExtensionProperties) F(EnumeratePhysicalDevices) \
  F(FreeMemory) F(GetBufferDeviceAddress) F(GetBufferMemoryRequirements) F(GetDeviceQueue) \
  F(GetPhysicalDeviceFeatures2) F(GetPhysicalDeviceMemoryProperties) F(GetPhysicalDeviceMemoryProperties2) \
  F(GetPhysicalDeviceProperties) F(GetPhysicalDeviceProperties2) F(GetPhysicalDeviceQueueFamilyProperties) \
  F(GetQueryPoolResults) F(MapMemory) F(QueueSubmit) F(ResetCommandPool) F(ResetFences) F(WaitForFences)
// clang-format on

struct Api {
  Api();

  SharedLibrary library{"libvulkan.so.1"};
  VkInstance instance = nullptr;
  uint32_t forks = forkCount();
#define PLANISH_DECLARE(name) PFN_vk##name vk##name = nullptr;
  PLANISH_VULKAN_FUNCTIONS(PLANISH_DECLARE)
#undef PLANISH_DECLARE
  VkResult (*listMatrices)(VkPhysicalDevice, uint32_t*, MatrixProperties*) = nullptr;
};

// Fails if there is no loader or no driver, or in the child of a fork.
const Api& api();

// `doing` completes "cannot ...".
void check(VkResult result, const char* doing);

// The results of a function that is called once for their number, and again to fill them in.
template <class Item, class Function, class... Arguments>
std::vector<Item> listed(Function function, Arguments... arguments) {
  uint32_t count = 0;
  function(arguments..., &count, nullptr);
  std::vector<Item> items(count);
  function(arguments..., &count, items.data());
  items.resize(count);
  return items;
}

bool contains(const std::vector<VkExtensionProperties>& extensions, std::string_view name);

}  // namespace planish::vulkan
