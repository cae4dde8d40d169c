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
  Device device;

  // Makes room on `place` for `wanted` bytes, of which the first `kept` stay as they are.
  void reserve(Device place, size_t kept, size_t wanted) {
    if (memory && wanted <= bytes && place == device) return;
    // A kernel that clamps a bad index into an empty tensor still reads one element.
    Storage larger{allocateOn(place, wanted + kBufferAlignment), wanted, place};
    if (const size_t count = std::min(kept, bytes); count > 0) {
      const Tensor start = Tensor::wrap(DType::u8, {static_cast<int64_t>(count)}, memory.get(), device);
      driverFor(place).copy(larger.memory.get(), start.to(place).data(), count);
    }
    *this = std::move(larger);
  }
};

// Its next value goes into the spare while the last is still needed.
struct Variable {
  Storage current;
  Storage spare;
};

}  // namespace planish
