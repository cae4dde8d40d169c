#include "runtime/vulkan/executable.h"

#include <cstring>

#include "runtime/gpu_features.h"
#include "runtime/parallel.h"
#include "runtime/vulkan/pipeline_cache.h"

namespace planish::vulkan {
namespace {

Owned<VkShaderModule> loadModule(const Gpu& gpu, const format::ModuleT& module) {
  std::vector<uint32_t> words(module.code.size() / sizeof(uint32_t));
  const size_t bytes = words.size() * sizeof(uint32_t);
  std::memcpy(words.data(), module.code.data(), bytes);
  const VkShaderModuleCreateInfo info{
      .sType = VK_STRUCTURE_TYPE_SHADER_MODULE_CREATE_INFO, .codeSize = bytes, .pCode = words.data()};
  return gpu.make(api().vkCreateShaderModule, api().vkDestroyShaderModule, info, "load a kernel");
}

Owned<VkPipeline> makePipeline(const Gpu& gpu, const PipelineCache& cache, VkShaderModule module,
                               const format::KernelT& kernel, uint32_t subgroup) {
  const VkPipelineShaderStageRequiredSubgroupSizeCreateInfo size{
      .sType = VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_REQUIRED_SUBGROUP_SIZE_CREATE_INFO,
      .requiredSubgroupSize = subgroup};
  VkComputePipelineCreateInfo info{.sType = VK_STRUCTURE_TYPE_COMPUTE_PIPELINE_CREATE_INFO,
                                   .stage = {.sType = VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_CREATE_INFO,
                                             .stage = VK_SHADER_STAGE_COMPUTE_BIT,
                                             .module = module,
                                             .pName = kernel.symbol.c_str()},
                                   .layout = gpu.layout()};
  if (subgroup != 0) {
    info.stage.pNext = &size;
    info.stage.flags = VK_PIPELINE_SHADER_STAGE_CREATE_REQUIRE_FULL_SUBGROUPS_BIT;
  }
  VkPipeline pipeline = nullptr;
  check(api().vkCreateComputePipelines(gpu.device(), cache.handle(), 1, &info, nullptr, &pipeline),
        toText("compile the kernel '", kernel.symbol, "'").c_str());
  return gpu.own(pipeline, api().vkDestroyPipeline);
}

}  // namespace

Executable::Executable(Driver& driver, Gpu& gpu, const Artifact& artifact,
                       const format::ExecutableT& description, const LoadOptions& options)
    : driver(driver),
      gpu(gpu),
      program(artifact.program()),
      description(description),
      constants(driver, artifact, description),
      pipelines(description.kernels.size()) {
  std::vector<Owned<VkShaderModule>> modules(description.modules.size());
  forEachInParallel(modules.size(),
                    [&](size_t index) { modules[index] = loadModule(gpu, *description.modules[index]); });
  const int subgroup = feature::numberOf(description.features, feature::kSubgroup);
  const PipelineCache cache(gpu, description, options.pipelineCache);
  forEachInParallel(pipelines.size(), [&](size_t index) {
    const format::KernelT& kernel = *description.kernels[index];
    pipelines[index] = makePipeline(gpu, cache, modules[kernel.module_].get(), kernel, subgroup);
  });
  cache.save();
}

}  // namespace planish::vulkan
