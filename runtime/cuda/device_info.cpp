#include "runtime/cuda/device_info.h"

#include <array>

#include "planish/error.h"
#include "runtime/cuda/api.h"

namespace planish {

std::optional<CudaDeviceInfo> cudaDeviceInfo(int ordinal) {
  try {
    const cuda::Api& api = cuda::api();
    int device = 0;
    api.deviceGet(&device, ordinal);
    const auto attribute = [&](cuda::DeviceAttribute which) {
      int value = 0;
      api.deviceGetAttribute(&value, which, device);
      return value;
    };
    std::array<char, 256> name{};
    api.deviceGetName(name.data(), name.size(), device);
    size_t totalBytes = 0;
    api.deviceTotalMem(&totalBytes, device);
    using enum cuda::DeviceAttribute;
    return CudaDeviceInfo{.name = name.data(),
                          .capability = 10 * attribute(capabilityMajor) + attribute(capabilityMinor),
                          .multiprocessors = attribute(multiprocessors),
                          .maxSharedBytesPerBlock = attribute(maxSharedBytesPerBlockOptIn),
                          .totalBytes = static_cast<int64_t>(totalBytes),
                          .isIntegrated = attribute(integrated) != 0};
  } catch (const Error&) {
    return std::nullopt;
  }
}

}  // namespace planish
