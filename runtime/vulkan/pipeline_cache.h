// What a driver has made of one executable's kernels, kept in a file for later processes. Whatever goes wrong
// with that file costs only a compile.
#pragma once

#include "runtime/artifact.h"
#include "runtime/vulkan/gpu.h"

namespace planish::vulkan {

class PipelineCache {
 public:
  // With an empty `folder`, it reads and writes no file.
  PipelineCache(const Gpu& gpu, const format::ExecutableT& executable, const std::filesystem::path& folder);

  VkPipelineCache handle() const { return handle_.get(); }
  // Call once the pipelines are made.
  void save() const;

 private:
  std::vector<std::byte> read() const;

  const Gpu& gpu_;
  std::filesystem::path path_;
  bool wasFound_ = false;
  Owned<VkPipelineCache> handle_;
};

}  // namespace planish::vulkan
