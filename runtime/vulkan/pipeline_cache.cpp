#include "runtime/vulkan/pipeline_cache.h"

#include <cstring>

#include "runtime/artifact_layout.h"
#include "runtime/log.h"

namespace planish::vulkan {
namespace {

// A driver trusts its data, so the file starts with this checksum of it.
using Checksum = uint64_t;

std::string fileNameFor(const Gpu& gpu, const format::ExecutableT& executable) {
  VkPhysicalDeviceProperties properties{};
  api().vkGetPhysicalDeviceProperties(gpu.physical().handle, &properties);
  std::vector<Checksum> parts{properties.vendorID, properties.deviceID, properties.driverVersion,
                              checksum(std::as_bytes(std::span(properties.pipelineCacheUUID)))};
  for (const auto& module : executable.modules)
    parts.push_back(checksum(std::as_bytes(std::span(module->code))));
  return toText(checksum(std::as_bytes(std::span(parts))), ".pipelines");
}

}  // namespace

PipelineCache::PipelineCache(const Gpu& gpu, const format::ExecutableT& executable,
                             const std::filesystem::path& folder)
    : gpu_(gpu), path_(folder.empty() ? folder : folder / fileNameFor(gpu, executable)) {
  const std::vector<std::byte> data = read();
  wasFound_ = !data.empty();
  const VkPipelineCacheCreateInfo info{.sType = VK_STRUCTURE_TYPE_PIPELINE_CACHE_CREATE_INFO,
                                       .initialDataSize = data.size(),
                                       .pInitialData = data.data()};
  handle_ =
      gpu.make(api().vkCreatePipelineCache, api().vkDestroyPipelineCache, info, "make a pipeline cache");
}

std::vector<std::byte> PipelineCache::read() const try {
  if (path_.empty()) return {};
  const File file = File::openForReading(path_);
  if (!file.isPrivate()) fail("'", file.name(), "' is not this user's alone");
  const MappedFile mapped(file);
  Checksum expected = 0;
  if (mapped.bytes().size() < sizeof(expected)) fail("'", file.name(), "' is cut short");
  std::memcpy(&expected, mapped.bytes().data(), sizeof(expected));
  const std::span<const std::byte> data = mapped.bytes().subspan(sizeof(expected));
  if (checksum(data) != expected) fail("'", file.name(), "' is damaged");
  std::error_code readOnly;
  std::filesystem::last_write_time(path_, std::filesystem::file_time_type::clock::now(), readOnly);
  log(LogLevel::info, "found the pipelines in ", file.name());
  return {data.begin(), data.end()};
} catch (const Error& error) {
  log(LogLevel::info, "no pipelines are cached: ", error.what());
  return {};
}

void PipelineCache::save() const try {
  if (path_.empty() || wasFound_) return;
  size_t bytes = 0;
  check(api().vkGetPipelineCacheData(gpu_.device(), handle(), &bytes, nullptr), "read the pipeline cache");
  std::vector<std::byte> data(bytes);
  check(api().vkGetPipelineCacheData(gpu_.device(), handle(), &bytes, data.data()),
        "read the pipeline cache");
  data.resize(bytes);
  const Checksum sum = checksum(data);
  ReplacementFile entry(path_, true);
  entry.file().writeAt(0, std::as_bytes(std::span(&sum, 1)));
  entry.file().writeAt(sizeof(sum), data);
  entry.commit();
} catch (const Error& error) {
  log(LogLevel::info, "the pipelines are not kept: ", error.what());
}

}  // namespace planish::vulkan
