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

  void synchronize(void* stream) override {
    const cuda::Gpu::Scope scope(gpu_);
    cuda::api().streamSynchronize(static_cast<cuda::Stream>(stream));
  }

  std::optional<int64_t> freeBytes() const override {
    const cuda::Gpu::Scope scope(gpu_);
    size_t free = 0;
    size_t total = 0;
    cuda::api().memGetInfo(&free, &total);
    return static_cast<int64_t>(free);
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

std::vector<DeviceInfo> listCudaDevices() {
  constexpr int kWarp = 32;
  constexpr int kBlockThreads = 1024;
  constexpr int kFirstWithTensorCores = 70;
  int version = 0;
  cuda::api().driverGetVersion(&version);
  std::vector<DeviceInfo> found;
  for (int ordinal = 0; const std::optional<CudaDeviceInfo> info = cudaDeviceInfo(ordinal); ++ordinal) {
    const std::string capability = toText("sm_", info->capability);
    // The target "cuda" stands for the first GPU, so one of another generation is named by its capability.
    const bool isLikeFirst = found.empty() || found.front().features.front() == capability;
    found.push_back({.type = info->isIntegrated ? DeviceType::integrated : DeviceType::discrete,
                     .model = info->name,
                     .version = toText("CUDA ", version / 1000, ".", version % 1000 / 10),
                     .target = isLikeFirst ? "cuda" : "cuda:" + capability,
                     .features = {capability},
                     .processors = info->multiprocessors,
                     .threads = kBlockThreads,
                     .totalBytes = info->totalBytes,
                     .maxTensorBytes = info->totalBytes,
                     .dtypes = allDTypes(),
                     .tensorCores = info->capability >= kFirstWithTensorCores,
                     .subgroupSize = kWarp});
  }
  return found;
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
