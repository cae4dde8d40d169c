#include "runtime/memory.h"

#include <atomic>
#include <map>
#include <mutex>
#include <utility>

#include "runtime/driver.h"

namespace planish {

struct MemoryCharge::Account {
  std::atomic<int64_t> used = 0;
  std::atomic<int64_t> peak = 0;
  std::atomic<int64_t> limit = INT64_MAX;
};

namespace {

MemoryCharge::Account& accountOf(Device device) {
  // The host's takes no lock: it is on every run's path, and in use after a `fork`.
  static MemoryCharge::Account host;
  if (device.isHost()) return host;
  static auto& others = *new std::map<Device, MemoryCharge::Account>;
  static std::mutex mutex;
  const std::scoped_lock lock(mutex);
  return others[device];
}

}  // namespace

MemoryCharge::MemoryCharge(Device device) : device_(device), account_(accountOf(device)) {}

MemoryCharge::MemoryCharge(MemoryCharge&& other) noexcept
    : device_(other.device_), account_(other.account_), bytes_(std::exchange(other.bytes_, 0)) {}

MemoryCharge::~MemoryCharge() {
  if (bytes_ != 0) account_.used -= bytes_;
}

int64_t MemoryCharge::take(int64_t bytes) {
  const int64_t limit = account_.limit;
  int64_t used = account_.used;
  do {
    if (bytes > limit - used)
      fail("out of memory on ", device_, ": ", bytes, " more bytes are needed, ", used,
           " are in use, and the limit is ", limit);
  } while (!account_.used.compare_exchange_weak(used, used + bytes));
  bytes_ = bytes;
  return used + bytes;
}

void MemoryCharge::absorb(MemoryCharge& other, int64_t used) {
  bytes_ += std::exchange(other.bytes_, 0);
  for (int64_t peak = account_.peak; peak < used;) account_.peak.compare_exchange_weak(peak, used);
}

std::shared_ptr<void> allocateOn(Device device, size_t bytes) {
  struct Allocation {
    explicit Allocation(Device device) : charge(device), driver(driverFor(device)) {}
    MemoryCharge charge;
    Driver& driver;
    std::shared_ptr<void> memory;
  };
  auto held = std::make_shared<Allocation>(device);
  held->charge.growTo(static_cast<int64_t>(std::min<size_t>(bytes, INT64_MAX)),
                      [&held, bytes] { held->memory = held->driver.allocate(bytes); });
  void* start = held->memory.get();
  return {std::move(held), start};
}

MemoryUse memoryUse(Device device) {
  const MemoryCharge::Account& account = accountOf(device);
  const int64_t limit = account.limit;
  return {account.used, account.peak, driverFor(device).freeBytes(),
          limit == INT64_MAX ? std::nullopt : std::optional(limit)};
}

void resetPeakMemory(Device device) {
  describe(device);
  MemoryCharge::Account& account = accountOf(device);
  account.peak = account.used.load();
}

void setMemoryLimit(Device device, std::optional<int64_t> bytes) {
  describe(device);
  if (bytes && *bytes < 0) fail("a memory limit cannot be ", *bytes, " bytes");
  accountOf(device).limit = bytes.value_or(INT64_MAX);
}

}  // namespace planish
