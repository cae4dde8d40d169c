// Runs SPIR-V through OpenCL, or PTX through NVIDIA's.
#pragma once

#include "runtime/driver.h"

namespace planish {

std::vector<DeviceInfo> listOpenClDevices();
Driver& openClDriver(int ordinal);

}  // namespace planish
