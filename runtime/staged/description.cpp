#include "runtime/staged/description.h"

#include <algorithm>
#include <utility>

#include "planish/text.h"
#include "runtime/artifact_layout.h"
#include "runtime/gpu_features.h"

namespace planish::staged {
namespace {

bool has(const DeviceInfo& info, const std::string& feature) {
  return std::ranges::find(info.features, feature) != info.features.end();
}

// For schedules, where the driver does not tell.
int typicalProcessors(DeviceType type) { return type == DeviceType::discrete ? 48 : 16; }

}  // namespace

void completeDescription(DeviceInfo& info, int64_t sharedBytes) {
  // A CPU's is ordinary memory, and tiles this large already fill its first cache.
  constexpr int64_t kMostSharedBytes = 64 << 10;
  info.features.push_back(toText(feature::kThreads, "=", info.threads));
  info.features.push_back(toText(feature::kShared, "=", std::min(sharedBytes, kMostSharedBytes)));
  info.features.push_back(toText(feature::kProcessors, "=",
                                 info.processors > 0 ? info.processors : typicalProcessors(info.type)));
  info.subgroupSize = feature::numberOf(info.features, feature::kSubgroup);
  info.tensorCores = !feature::valueOf(info.features, feature::kMatrix).empty();
  info.dtypes = allDTypes();
  std::erase_if(info.dtypes, [&](DType dtype) {
    return (dtype == DType::f64 && !has(info, feature::kFloat64)) ||
           (byteWidth(dtype) == 1 && !has(info, feature::kInt8)) ||
           (byteWidth(dtype) == 2 && !has(info, feature::kInt16));
  });
}

std::optional<std::string> unmetNeeds(const format::ExecutableT& executable, const DeviceInfo& info) {
  std::vector<std::string> missing = executable.features;
  std::erase_if(missing, [&](const std::string& feature) { return has(info, feature); });
  const auto compare = [&](const char* limit, uint32_t format::KernelT::* amount) {
    uint32_t most = 0;
    for (const auto& kernel : executable.kernels) most = std::max(most, (*kernel).*amount);
    if (std::cmp_greater(most, feature::numberOf(info.features, limit)))
      missing.push_back(toText(limit, "=", most));
  };
  compare(feature::kThreads, &format::KernelT::threads);
  compare(feature::kShared, &format::KernelT::shared_bytes);
  if (missing.empty()) return std::nullopt;
  return toText("needs ", joined(missing), ", and this device has ", joined(info.features));
}

size_t paddedBytes(size_t bytes, const DeviceInfo& info) {
  // Kernels may read a little beyond the end.
  if (std::cmp_greater(bytes, info.maxTensorBytes - 2 * kBufferAlignment))
    fail("cannot allocate ", bytes, " bytes on ", info.device, ": it gives at most ", info.maxTensorBytes,
         " at once");
  return alignedBufferBytes(bytes) + kBufferAlignment;
}

}  // namespace planish::staged
