// Runs PTX on NVIDIA GPUs, with nothing but their driver.
#pragma once

#include <optional>

#include "runtime/driver.h"

namespace planish {

// Nothing if there is no such device. Unlike `cudaDriver`, it takes no memory on the device.
std::optional<DeviceInfo> describeCudaDevice(int ordinal);

Driver& cudaDriver(int ordinal);

}  // namespace planish
