// Runs native code on this machine's processor.
#pragma once

#include "runtime/driver.h"

namespace planish {

std::vector<DeviceInfo> listCpus();

Driver& cpuDriver(int ordinal);

}  // namespace planish
