// Device memory that outlives a block.
#pragma once

#include <algorithm>
#include <memory>

#include "runtime/driver.h"
#include "runtime/kernel_abi.h"
#include "runtime/memory.h"

namespace planish {

struct Storage {
  std::shared_ptr<void> memory;
  size_t bytes = 0;

  // Makes room for `wanted` bytes, of which the first `kept` stay as they are.
  void reserve(Device device, size_t kept, size_t wanted) {
    if (memory && wanted <= bytes) return;
    // A kernel that clamps a bad index into an empty tensor still reads one element.
    Storage larger{allocateOn(device, wanted + kBufferAlignment), wanted};
    if (const size_t count = std::min(kept, bytes); count > 0)
      driverFor(device).copy(larger.memory.get(), memory.get(), count);
    *this = std::move(larger);
  }
};

// Its next value goes into the spare while the last is still needed.
struct Variable {
  Storage current;
  Storage spare;
};

}  // namespace planish
