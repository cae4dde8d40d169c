// Device names, and the way from one to its driver.
#include "planish/device.h"

#include <charconv>

#include "planish/text.h"
#include "runtime/cpu/driver.h"
#include "runtime/cuda/driver.h"
#include "runtime/driver.h"

namespace planish {

Device Device::parse(std::string_view text) {
  if (text == "cpu") return {};
  if (text == "cuda") return {DeviceKind::cuda};
  if (constexpr std::string_view kPrefix = "cuda:"; text.starts_with(kPrefix)) {
    int ordinal = -1;
    const char* end = text.data() + text.size();
    if (std::from_chars(text.data() + kPrefix.size(), end, ordinal).ptr == end && ordinal >= 0)
      return {DeviceKind::cuda, ordinal};
  }
  fail("unknown device '", text, "': expected cpu, cuda or cuda:N");
}

std::string Device::name() const { return isHost() ? "cpu" : toText("cuda:", ordinal); }

std::vector<DeviceInfo> devices() {
  std::vector<DeviceInfo> found{describeCpu()};
  for (int ordinal = 0; const std::optional<DeviceInfo> gpu = describeCudaDevice(ordinal); ++ordinal)
    found.push_back(*gpu);
  return found;
}

Driver& driverFor(Device device) {
  if (device.isHost()) return cpuDriver();
  try {
    return cudaDriver(device.ordinal);
  } catch (const Error& error) {
    fail("device '", device.name(), "' is not available: ", error.what(),
         ". Available here: ", joined(devices(), [](const DeviceInfo& info) { return info.device.name(); }));
  }
}

}  // namespace planish
