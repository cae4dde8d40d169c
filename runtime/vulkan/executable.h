// A program's pipelines and constants on one Vulkan device.
#pragma once

#include "runtime/staged/constants.h"
#include "runtime/vulkan/gpu.h"

namespace planish::vulkan {

struct Executable final : LoadedExecutable {
  Executable(Driver& driver, Gpu& gpu, const Artifact& artifact, const format::ExecutableT& description,
             const LoadOptions& options);

  std::vector<std::unique_ptr<Runner>> makeRunners() const override;

  Driver& driver;
  Gpu& gpu;
  const format::ProgramT& program;
  const format::ExecutableT& description;
  staged::Constants constants;
  std::vector<Owned<VkPipeline>> pipelines;  // one for each kernel
};

}  // namespace planish::vulkan
