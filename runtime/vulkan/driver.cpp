#include "runtime/vulkan/driver.h"

#include "runtime/spare_blocks.h"
#include "runtime/staged/description.h"
#include "runtime/vulkan/executable.h"

namespace planish {
namespace {

class VulkanDriver final : public Driver {
 public:
  explicit VulkanDriver(const vulkan::PhysicalDevice& physical) : gpu_(physical) {}

  std::shared_ptr<void> allocate(size_t bytes) override {
    return spares_.take(bytes, [&] { return gpu_.allocate(bytes); });
  }
  void copy(void* destination, const void* source, size_t bytes) override {
    gpu_.copy(destination, source, bytes);
  }
  std::optional<int64_t> freeBytes() const override { return gpu_.freeBytes(); }

  std::optional<std::string> whyCannotRun(const format::ExecutableT& executable) const override {
    if (executable.device != format::DeviceKind::Vulkan && executable.device != format::DeviceKind::Metal)
      return "is not for Vulkan";
    return staged::unmetNeeds(executable, gpu_.physical().info);
  }

  std::unique_ptr<LoadedExecutable> load(const Artifact& artifact, const format::ExecutableT& executable,
                                         const LoadOptions& options) override {
    return std::make_unique<vulkan::Executable>(*this, gpu_, artifact, executable, options);
  }

 private:
  vulkan::Gpu gpu_;
  SpareBlocks spares_;
};

const std::vector<vulkan::PhysicalDevice>& metalDevices() try {
  return vulkan::physicalDevices(DeviceKind::metal);
} catch (const Error& error) {
  fail("it needs an Apple machine with MoltenVK (", error.what(), "). Use vulkan for other GPUs");
}

}  // namespace

std::vector<DeviceInfo> listVulkanDevices() {
  return staged::descriptionsOf(vulkan::physicalDevices(DeviceKind::vulkan));
}
Driver& vulkanDriver(int ordinal) {
  return staged::driverAmong<VulkanDriver>(vulkan::physicalDevices(DeviceKind::vulkan), ordinal);
}

std::vector<DeviceInfo> listMetalDevices() { return staged::descriptionsOf(metalDevices()); }
Driver& metalDriver(int ordinal) { return staged::driverAmong<VulkanDriver>(metalDevices(), ordinal); }

}  // namespace planish
