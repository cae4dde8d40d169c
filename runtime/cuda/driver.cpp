#include "runtime/cuda/driver.h"

#include <map>
#include <mutex>
#include <utility>

#include "runtime/cuda/device_info.h"
#include "runtime/cuda/executable.h"
#include "runtime/cuda/gpu.h"

namespace planish {
namespace {

class CudaDriver final : public Driver {
 public:
  CudaDriver(int ordinal, int capability) : gpu_(ordinal), capability_(capability) {}

  std::shared_ptr<void> allocate(size_t bytes) override { return gpu_.allocate(bytes); }
  void copy(void* destination, const void* source, size_t bytes) override {
    gpu_.copy(destination, source, bytes);
  }

  std::optional<std::string> whyCannotRun(const format::ExecutableT& executable) const override {
    if (executable.device != format::DeviceKind::Cuda) return "is not for CUDA";
    if (capability_ < executable.min_capability)
      return toText("needs at least sm_", executable.min_capability, ", and this GPU is sm_", capability_);
    if (executable.max_capability != 0 && capability_ > executable.max_capability)
      return toText("needs at most sm_", executable.max_capability, ", and this GPU is sm_", capability_);
    return std::nullopt;
  }

  std::unique_ptr<LoadedExecutable> load(const Artifact& artifact, const format::ExecutableT& executable,
                                         const LoadOptions& /*options*/) override {
    return std::make_unique<cuda::Executable>(gpu_, artifact, executable);
  }

 private:
  cuda::Gpu gpu_;
  uint32_t capability_;
};

}  // namespace

std::optional<DeviceInfo> describeCudaDevice(int ordinal) {
  const std::optional<CudaDeviceInfo> info = cudaDeviceInfo(ordinal);
  if (!info) return std::nullopt;
  return DeviceInfo{.device = {DeviceKind::cuda, ordinal},
                    .model = info->name,
                    .features = {toText("sm_", info->capability)},
                    .processors = info->multiprocessors};
}

Driver& cudaDriver(int ordinal) {
  // Never destroyed: tensors may be freed while the process exits.
  static auto& drivers = *new std::map<int, CudaDriver>;
  static std::mutex mutex;
  const std::scoped_lock lock(mutex);
  if (const auto found = drivers.find(ordinal); found != drivers.end()) return found->second;

  int count = 0;
  cuda::api().deviceGetCount(&count);
  const std::optional<CudaDeviceInfo> info = cudaDeviceInfo(ordinal);
  if (!info) fail("the NVIDIA driver reports ", count, count == 1 ? " GPU" : " GPUs");
  return drivers.try_emplace(ordinal, ordinal, info->capability).first->second;
}

}  // namespace planish
