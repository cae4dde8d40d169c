// What a compiler needs to know about one of this machine's CUDA devices.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace planish {

struct CudaDeviceInfo {
  std::string name;
  int capability = 0;  // 10 * major + minor
  int multiprocessors = 0;
  int maxSharedBytesPerBlock = 0;  // for a kernel that opts in
  int64_t totalBytes = 0;
  bool isIntegrated = false;
};

// Nothing if there is no driver or no such device.
std::optional<CudaDeviceInfo> cudaDeviceInfo(int ordinal);

}  // namespace planish
