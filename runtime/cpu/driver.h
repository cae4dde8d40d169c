// Runs native code on this machine's processor.
#pragma once

#include "runtime/driver.h"

namespace planish {

DeviceInfo describeCpu();

Driver& cpuDriver();

}  // namespace planish
