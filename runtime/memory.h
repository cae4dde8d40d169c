// Counts the memory that is held on each device, whatever its driver.
#pragma once

#include <cstddef>
#include <memory>

#include "planish/memory.h"

namespace planish {

// Bytes that count as used on a device for as long as this lives.
class MemoryCharge {
 public:
  explicit MemoryCharge(Device device);
  MemoryCharge(MemoryCharge&& other) noexcept;
  ~MemoryCharge();

  // Calls `allocate`, unless `bytes` would pass the device's limit. The charge grows only if that succeeds.
  template <class Allocate>
  void growTo(int64_t bytes, const Allocate& allocate) {
    if (bytes <= bytes_) return allocate();
    MemoryCharge more(device_);
    const int64_t used = more.take(bytes - bytes_);
    allocate();
    absorb(more, used);
  }

  struct Account;

 private:
  // Returns what the device then has in use.
  int64_t take(int64_t bytes);
  void absorb(MemoryCharge& other, int64_t used);

  Device device_;
  Account& account_;
  int64_t bytes_ = 0;
};

// Memory from the device's driver, with its charge.
std::shared_ptr<void> allocateOn(Device device, size_t bytes);

}  // namespace planish
