// The registry of kinds of device, and the way from a device to its driver.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "planish/capabilities.h"

namespace planish {

class Driver;

// One kind of device. The table is in backends.cpp.
struct Backend {
  std::string name;
  // Whether its first device prints as "name:0" rather than "name".
  bool isNumbered = true;
  // Its devices, of which `device` need not be filled in. It fails with the reason if there is no way to
  // look, and takes no memory on them.
  std::function<std::vector<DeviceInfo>()> list;
  // Fails with the reason if there is no such device. The driver lives as long as the process.
  std::function<Driver&(int ordinal)> open;
};

// Adds a kind after the built-in ones.
void registerBackend(Backend backend);
size_t backendCount();
const Backend& backendOf(DeviceKind kind);

// Nothing if its driver is absent.
std::vector<DeviceInfo> devicesOf(DeviceKind kind);
void requireOrdinal(int ordinal, size_t count);

// Nothing if this machine has the device.
std::optional<std::string> whyAbsent(Device device);

// Both fail, with the reason and the alternatives, if this machine does not have the device.
DeviceInfo describe(Device device);
Driver& driverFor(Device device);

std::vector<DType> allDTypes();

}  // namespace planish
