#include "runtime/opencl/driver.h"

#include "runtime/gpu_features.h"
#include "runtime/opencl/executable.h"
#include "runtime/spare_blocks.h"
#include "runtime/staged/description.h"

namespace planish {
namespace {

using opencl::api;

// Its memory is coarse-grained shared virtual memory, which unlike a cl_mem has addresses.
class OpenClDriver final : public Driver {
 public:
  explicit OpenClDriver(const opencl::PhysicalDevice& physical) : gpu_(physical), queue_(gpu_.makeQueue()) {}

  std::shared_ptr<void> allocate(size_t bytes) override {
    return spares_.take(bytes, [&] { return allocateAnew(bytes); });
  }

  void copy(void* destination, const void* source, size_t bytes) override {
    if (bytes > 0)
      opencl::check(
          api().clEnqueueSVMMemcpy(queue_.get(), CL_TRUE, destination, source, bytes, 0, nullptr, nullptr),
          "copy a tensor");
  }

  std::optional<std::string> whyCannotRun(const format::ExecutableT& executable) const override {
    if (executable.device != format::DeviceKind::OpenCl) return "is not for OpenCL";
    if (gpu_.physical.takesPtx && std::ranges::count(executable.features, feature::kPtx) == 0)
      return "is SPIR-V, and NVIDIA's OpenCL takes only the target opencl:nvidia";
    return staged::unmetNeeds(executable, gpu_.physical.info);
  }

  std::unique_ptr<LoadedExecutable> load(const Artifact& artifact, const format::ExecutableT& executable,
                                         const LoadOptions& /*options*/) override {
    return std::make_unique<opencl::Executable>(*this, gpu_, artifact, executable);
  }

 private:
  std::shared_ptr<void> allocateAnew(size_t bytes) const {
    const DeviceInfo& info = gpu_.physical.info;
    void* start = api().clSVMAlloc(gpu_.context, CL_MEM_READ_WRITE, staged::paddedBytes(bytes, info), 0);
    if (start == nullptr)
      fail("cannot allocate ", bytes, " bytes on ", info.device, ": the device is out of memory");
    return {start, [this, forks = forkCount()](void* block) {
              if (forks == forkCount()) api().clSVMFree(gpu_.context, block);
            }};
  }

  opencl::Gpu gpu_;
  opencl::Owned<cl_command_queue> queue_;
  SpareBlocks spares_;
};

}  // namespace

std::vector<DeviceInfo> listOpenClDevices() { return staged::descriptionsOf(opencl::physicalDevices()); }

Driver& openClDriver(int ordinal) {
  return staged::driverAmong<OpenClDriver>(opencl::physicalDevices(), ordinal);
}

}  // namespace planish
