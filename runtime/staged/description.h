// Describing and opening Vulkan and OpenCL devices. gpu_features.h has the words.
#pragma once

#include <algorithm>
#include <map>
#include <mutex>

#include "planish/text.h"
#include "runtime/driver.h"

namespace planish::staged {

// Given the type, the processors, the threads and the features that differ between interfaces, fills in the
// rest.
void completeDescription(DeviceInfo& info, int64_t sharedBytes);

// Completes "it ...", or is nothing if the device has all that the executable needs.
std::optional<std::string> unmetNeeds(const format::ExecutableT& executable, const DeviceInfo& info);

// The bytes to ask the device for. Fails if they are more than it can give at once.
size_t paddedBytes(size_t bytes, const DeviceInfo& info);

// ---- These take things that have a DeviceInfo as `info`

// Puts the best first. Fails if there are none, with the reasons why others were refused.
template <class Found>
void numberDevices(std::vector<Found>& devices, DeviceKind kind, const std::vector<std::string>& refusals) {
  if (devices.empty()) fail(refusals.empty() ? "no installed driver reports a device" : joined(refusals));
  for (int position = 0; Found& device : devices) device.info.device.ordinal = position++;
  std::ranges::sort(devices, {}, [](const Found& device) {
    return std::pair(device.info.type, device.info.device.ordinal);
  });
  for (int ordinal = 0; Found& device : devices) {
    device.info.device = {kind, ordinal++};
    device.info.target = device.info.device.name();
  }
}

template <class Found>
std::vector<DeviceInfo> descriptionsOf(const std::vector<Found>& devices) {
  std::vector<DeviceInfo> all(devices.size());
  std::ranges::transform(devices, all.begin(), &Found::info);
  return all;
}

// Opens it on first use. It is never destroyed: tensors may be freed while the process exits.
template <class Opened, class Found>
Driver& driverAmong(const std::vector<Found>& devices, int ordinal) {
  static auto& drivers = *new std::map<const Found*, Opened>;
  static std::mutex mutex;
  requireOrdinal(ordinal, devices.size());
  const std::scoped_lock lock(mutex);
  return drivers.try_emplace(&devices[ordinal], devices[ordinal]).first->second;
}

}  // namespace planish::staged
