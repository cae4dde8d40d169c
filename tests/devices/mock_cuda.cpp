// Stands in for NVIDIA's driver, with one GPU that runs no kernel. It prints the calls that order work.
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>

namespace {

constexpr size_t kTotalBytes = size_t{8} << 30;

size_t& freeBytes() {
  static size_t bytes = kTotalBytes / 2;
  return bytes;
}

template <class Value>
int give(Value* to, Value value) {
  *to = value;
  return 0;
}

int giveHandle(void** to) {
  static char handle;
  return give<void*>(to, &handle);
}

// Small numbers are the test's own streams.
int note(const char* call, uintptr_t stream) {
  std::printf("%s on %s\n", call, stream == 0 ? "default" : stream < 100 ? "given" : "own");
  std::fflush(stdout);
  return 0;
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming): the names are NVIDIA's. Arguments that go unused are left out.
#define SUCCEEDS(name) \
  int name() { return 0; }
#define GIVES_HANDLE(name) \
  int name(void** handle) { return giveHandle(handle); }

#pragma GCC visibility push(default)
extern "C" {
SUCCEEDS(cuInit)
SUCCEEDS(cuGetErrorString)
SUCCEEDS(cuCtxPushCurrent_v2)
SUCCEEDS(cuCtxPopCurrent_v2)
SUCCEEDS(cuFuncSetAttribute)
SUCCEEDS(cuGraphExecKernelNodeSetParams_v2)
GIVES_HANDLE(cuDevicePrimaryCtxRetain)
GIVES_HANDLE(cuLibraryLoadData)
GIVES_HANDLE(cuLibraryGetModule)
GIVES_HANDLE(cuModuleGetFunction)
GIVES_HANDLE(cuStreamCreate)
GIVES_HANDLE(cuEventCreate)
GIVES_HANDLE(cuGraphCreate)
GIVES_HANDLE(cuGraphAddKernelNode_v2)
GIVES_HANDLE(cuGraphInstantiateWithFlags)

int cuDriverGetVersion(int* version) { return give(version, 12040); }
int cuDeviceGetCount(int* count) { return give(count, 1); }
int cuDeviceGet(int* device, int ordinal) { return ordinal == 0 ? give(device, 0) : 101; }
int cuDeviceGetName(char* name, int bytes) { return std::snprintf(name, bytes, "Mock") < 0 ? 1 : 0; }
int cuDeviceTotalMem_v2(size_t* bytes) { return give(bytes, kTotalBytes); }
int cuMemGetInfo_v2(size_t* free, size_t* total) {
  return give(free, freeBytes()) + give(total, kTotalBytes);
}
// It is an sm_80 with 108 multiprocessors.
int cuDeviceGetAttribute(int* value, int which) {
  return give(value, which == 75 ? 8 : which == 16 ? 108 : 0);
}
int cuMemAlloc_v2(void** memory, size_t bytes) {
  freeBytes() -= bytes;
  return give(memory, std::calloc(bytes, 1));
}
int cuMemAllocHost_v2(void** memory, size_t bytes) { return cuMemAlloc_v2(memory, bytes); }
int cuMemcpyAsync(void* to, const void* from, size_t bytes) {
  std::memcpy(to, from, bytes);
  return 0;
}

int cuGraphLaunch(void* /*graph*/, uintptr_t stream) { return note("launch", stream); }
int cuEventRecord(void* /*event*/, uintptr_t stream) { return note("mark", stream); }
int cuStreamSynchronize(uintptr_t stream) { return note("wait", stream); }
int cuEventSynchronize() { return std::puts("wait for the mark") < 0 ? 1 : std::fflush(stdout); }
}
#pragma GCC visibility pop
// NOLINTEND(readability-identifier-naming)
