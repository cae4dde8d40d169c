// Stands in for the loaders of Vulkan and OpenCL. It passes calls on to the real ones, which REAL_VULKAN and
// REAL_OPENCL name, but fails as a device would while FAILURE is "memory", "lost" or "few".
#include <dlfcn.h>

#include <cstdio>
#include <cstdlib>
#include <string_view>

#include "runtime/opencl/api.h"
#include "runtime/vulkan/api.h"

namespace {

bool fails(std::string_view how) {
  const char* failure = std::getenv("FAILURE");
  return failure != nullptr && failure == how;
}

template <class Function>
Function real(const char* library, const char* name) {
  return reinterpret_cast<Function>(dlsym(dlopen(std::getenv(library), RTLD_NOW), name));
}

PFN_vkAllocateMemory allocateMemory;
PFN_vkWaitForFences waitForFences;
PFN_vkCreatePipelineCache createCache;
PFN_vkGetPhysicalDeviceProperties2 getProperties;

void getPropertiesOrLower(VkPhysicalDevice device, VkPhysicalDeviceProperties2* all) {
  getProperties(device, all);
  if (fails("few")) all->properties.limits.maxMemoryAllocationCount = 50;
}

VkResult allocateOrFail(VkDevice device, const VkMemoryAllocateInfo* info,
                        const VkAllocationCallbacks* callbacks, VkDeviceMemory* memory) {
  return fails("memory") ? VK_ERROR_OUT_OF_DEVICE_MEMORY : allocateMemory(device, info, callbacks, memory);
}

VkResult waitOrFail(VkDevice device, uint32_t count, const VkFence* fences, VkBool32 forAll,
                    uint64_t timeout) {
  const VkResult result = waitForFences(device, count, fences, forAll, timeout);
  return fails("lost") ? VK_ERROR_DEVICE_LOST : result;
}

void* svmAllocOrFail(cl_context context, cl_svm_mem_flags flags, size_t size, cl_uint alignment) {
  return fails("memory")
             ? nullptr
             : real<decltype(&clSVMAlloc)>("REAL_OPENCL", "clSVMAlloc")(context, flags, size, alignment);
}

cl_int finishOrFail(cl_command_queue queue) {
  const cl_int result = real<decltype(&clFinish)>("REAL_OPENCL", "clFinish")(queue);
  return fails("lost") ? CL_OUT_OF_RESOURCES : result;
}

void* findOpenCl(const char* name) {
  if (std::string_view(name) == "clSVMAlloc") return reinterpret_cast<void*>(svmAllocOrFail);
  return std::string_view(name) == "clFinish" ? reinterpret_cast<void*>(finishOrFail)
                                              : real<void*>("REAL_OPENCL", name);
}

VkResult createCacheAndTell(VkDevice device, const VkPipelineCacheCreateInfo* info,
                            const VkAllocationCallbacks* callbacks, VkPipelineCache* cache) {
  if (std::getenv("TELLS_OF_CACHES") != nullptr) std::puts(info->initialDataSize > 0 ? "filled" : "empty");
  return createCache(device, info, callbacks, cache);
}

template <class Function>
PFN_vkVoidFunction replace(PFN_vkVoidFunction found, Function& kept, Function own) {
  kept = reinterpret_cast<Function>(found);
  return reinterpret_cast<PFN_vkVoidFunction>(own);
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming)
#pragma GCC visibility push(default)
extern "C" {

PFN_vkVoidFunction vkGetInstanceProcAddr(VkInstance instance, const char* name) {
  const PFN_vkVoidFunction found =
      real<PFN_vkGetInstanceProcAddr>("REAL_VULKAN", "vkGetInstanceProcAddr")(instance, name);
  if (std::string_view(name) == "vkAllocateMemory") return replace(found, allocateMemory, allocateOrFail);
  if (std::string_view(name) == "vkWaitForFences") return replace(found, waitForFences, waitOrFail);
  if (std::string_view(name) == "vkCreatePipelineCache")
    return replace(found, createCache, createCacheAndTell);
  if (std::string_view(name) == "vkGetPhysicalDeviceProperties2")
    return replace(found, getProperties, getPropertiesOrLower);
  return found;
}

#define PLANISH_PASS_ON(name)                               \
  [[gnu::ifunc("find" #name)]] decltype(cl##name) cl##name; \
  void* find##name() { return findOpenCl("cl" #name); }
PLANISH_OPENCL_FUNCTIONS(PLANISH_PASS_ON)
}
#pragma GCC visibility pop
// NOLINTEND(readability-identifier-naming)
