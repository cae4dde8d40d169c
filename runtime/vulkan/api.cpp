#include "runtime/vulkan/api.h"

#include <algorithm>

#include "planish/error.h"

namespace planish::vulkan {

Api::Api() {
  const auto find = reinterpret_cast<PFN_vkGetInstanceProcAddr>(library.find("vkGetInstanceProcAddr"));
  if (find == nullptr) fail("libvulkan.so.1 is not a Vulkan loader");
  const auto listExtensions = reinterpret_cast<PFN_vkEnumerateInstanceExtensionProperties>(
      find(nullptr, "vkEnumerateInstanceExtensionProperties"));
  const VkApplicationInfo application{.sType = VK_STRUCTURE_TYPE_APPLICATION_INFO,
                                      .pEngineName = "planish",
                                      .apiVersion = VK_API_VERSION_1_3};
  VkInstanceCreateInfo info{.sType = VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO,
                            .pApplicationInfo = &application};
  // The loader hides MoltenVK from those who do not ask for it.
  const char* portability = VK_KHR_PORTABILITY_ENUMERATION_EXTENSION_NAME;
  if (contains(listed<VkExtensionProperties>(listExtensions, nullptr), portability)) {
    info.flags = VK_INSTANCE_CREATE_ENUMERATE_PORTABILITY_BIT_KHR;
    info.enabledExtensionCount = 1;
    info.ppEnabledExtensionNames = &portability;
  }
  check(reinterpret_cast<PFN_vkCreateInstance>(find(nullptr, "vkCreateInstance"))(&info, nullptr, &instance),
        "start Vulkan");

#define PLANISH_FIND(name)                                               \
  vk##name = reinterpret_cast<PFN_vk##name>(find(instance, "vk" #name)); \
  if (vk##name == nullptr) fail("the Vulkan loader has no vk" #name ": update it to Vulkan 1.2 or later");
  PLANISH_VULKAN_FUNCTIONS(PLANISH_FIND)
#undef PLANISH_FIND
  listMatrices = reinterpret_cast<decltype(listMatrices)>(
      find(instance, "vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR"));
}

const Api& api() {
  // Never unloaded: tensors may be freed while the process exits.
  static const Api& loaded = *new Api;
  if (loaded.forks != forkCount())
    fail("Vulkan cannot be used after a fork, since the parent process was using it");
  return loaded;
}

void check(VkResult result, const char* doing) {
  switch (result) {
    case VK_SUCCESS: return;
    case VK_ERROR_OUT_OF_DEVICE_MEMORY: fail("cannot ", doing, ": the device is out of memory");
    case VK_ERROR_OUT_OF_HOST_MEMORY: fail("cannot ", doing, ": the host is out of memory");
    case VK_ERROR_TOO_MANY_OBJECTS: fail("cannot ", doing, ": the device has too many allocations");
    case VK_ERROR_INCOMPATIBLE_DRIVER: fail("cannot ", doing, ": no Vulkan driver is installed");
    case VK_ERROR_DEVICE_LOST:
      fail("cannot ", doing,
           ": the device was lost, as when its driver is reset or a kernel runs too long. "
           "This process cannot use it again, but can use the others");
    default: fail("cannot ", doing, ": Vulkan reports the error ", static_cast<int>(result));
  }
}

bool contains(const std::vector<VkExtensionProperties>& extensions, std::string_view name) {
  return std::ranges::any_of(extensions,
                             [&](const VkExtensionProperties& one) { return one.extensionName == name; });
}

}  // namespace planish::vulkan
