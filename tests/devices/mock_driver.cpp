// A device made only of the public driver interface. It runs CPU code, in memory that the host cannot touch.
#include <dlfcn.h>
#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <bit>
#include <chrono>
#include <cstdlib>
#include <cstring>
#include <span>
#include <string>
#include <thread>
#include <vector>

#include "planish/driver.h"

// The tests read and write it through ctypes.
struct Mock {
  std::atomic<int64_t> delayMicroseconds = 0;
  std::atomic<int64_t> refusesCode = 0;
  std::atomic<int64_t> isLost = 0;
  std::atomic<int64_t> runs = 0;
  std::atomic<int64_t> loaded = 0;
  std::atomic<int64_t> allocations = 0;
};

namespace {

constexpr uintptr_t kDeviceBit = uintptr_t{1} << 62;
constexpr size_t kAlignment = 128;

void* onHost(const void* address) {
  return std::bit_cast<void*>(std::bit_cast<uintptr_t>(address) & ~kDeviceBit);
}
Mock& mockOf(void* self) { return *static_cast<Mock*>(self); }

struct Code {
  int file = memfd_create("mock", MFD_CLOEXEC);
  void* library = nullptr;
  std::vector<planish_cpu_kernel> kernels;
};

void* allocate(void* self, int32_t /*ordinal*/, size_t bytes) {
  void* memory = std::aligned_alloc(kAlignment, bytes);
  if (memory == nullptr) return nullptr;
  ++mockOf(self).allocations;
  return std::bit_cast<void*>(std::bit_cast<uintptr_t>(memory) | kDeviceBit);
}

void release(void* self, int32_t /*ordinal*/, void* memory) {
  --mockOf(self).allocations;
  std::free(onHost(memory));
}

const char* copy(void* /*self*/, int32_t /*ordinal*/, void* destination, const void* source, size_t bytes) {
  std::memcpy(onHost(destination), onHost(source), bytes);
  return nullptr;
}

const char* load(void* self, int32_t /*ordinal*/, const planish_module* modules, size_t moduleCount,
                 const planish_kernel* kernels, size_t kernelCount, void** loaded) {
  if (mockOf(self).refusesCode != 0) return "the code is refused";
  auto* code = new Code;
  *loaded = code;
  if (moduleCount > 0 && write(code->file, modules->code, modules->bytes) > 0)
    code->library = dlopen(("/proc/self/fd/" + std::to_string(code->file)).c_str(), RTLD_NOW);
  for (const planish_kernel& kernel : std::span(kernels, kernelCount))
    code->kernels.push_back(reinterpret_cast<planish_cpu_kernel>(dlsym(code->library, kernel.symbol)));
  ++mockOf(self).loaded;
  return nullptr;
}

void unload(void* self, void* loaded) {
  const auto* code = static_cast<Code*>(loaded);
  if (code->library != nullptr) dlclose(code->library);
  close(code->file);
  delete code;
  --mockOf(self).loaded;
}

const char* run(void* self, void* loaded, const planish_batch* batch, uint32_t* status) {
  Mock& mock = mockOf(self);
  if (mock.isLost != 0) return "the device is lost";
  ++mock.runs;
  std::this_thread::sleep_for(std::chrono::microseconds(mock.delayMicroseconds));
  for (const planish_launch& launch : std::span(batch->launches, batch->launch_count)) {
    std::vector<void*> buffers;
    for (void* buffer : std::span(launch.buffers, launch.buffer_count)) {
      if (onHost(buffer) == buffer) return "a buffer is on the host";
      buffers.push_back(onHost(buffer));
    }
    for (int64_t task = 0; task < launch.grid[0]; ++task)
      static_cast<Code*>(loaded)->kernels[launch.kernel](buffers.data(), batch->sizes, status,
                                                         onHost(batch->scratch), task);
  }
  return nullptr;
}

}  // namespace

// Null if it is refused. A `dtype` other than 0 is the only one that the device has.
extern "C" [[gnu::visibility("default")]] Mock* registerMock(const char* name, int32_t type,
                                                             const char* target, int32_t dtype) {
  const planish_device_info info{.type = type,
                                 .model = "Mock",
                                 .version = "1",
                                 .target = target,
                                 .dtypes = &dtype,
                                 .dtype_count = dtype != 0 ? 1U : 0U};
  auto* mock = new Mock;
  const planish_driver driver{name, &info, 1, mock, allocate, release, copy, load, unload, run};
  if (planish_register_driver(&driver) == PLANISH_OK) return mock;
  delete mock;
  return nullptr;
}
