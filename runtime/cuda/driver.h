// Runs PTX on NVIDIA GPUs, with nothing but their driver.
#pragma once

#include "runtime/driver.h"

namespace planish {

std::vector<DeviceInfo> listCudaDevices();

Driver& cudaDriver(int ordinal);

}  // namespace planish
