#include "runtime/backends.h"

#include <array>
#include <atomic>
#include <mutex>
#include <utility>

#include "planish/text.h"
#include "runtime/cpu/driver.h"
#include "runtime/cuda/driver.h"
#include "runtime/opencl/driver.h"
#include "runtime/vulkan/driver.h"

namespace planish {
namespace {

Backend absent(std::string name, bool isNumbered, const char* reason) {
  return {std::move(name), isNumbered, [reason]() -> std::vector<DeviceInfo> { fail(reason); },
          [reason](int) -> Driver& { fail(reason); }};
}

// In the order of DeviceKind. Never destroyed: tensors may be made while the process exits.
const std::vector<Backend>& backends() {
  static const auto& table = *new std::vector<Backend>{
      {"cpu", false, listCpus, cpuDriver},
      {"cuda", true, listCudaDevices, cudaDriver},
      {"vulkan", true, listVulkanDevices, vulkanDriver},
      {"opencl", true, listOpenClDevices, openClDriver},
      {"metal", false, listMetalDevices, metalDriver},
      absent("wasm", false, "a WebAssembly engine runs it. Compile to a file with the target wasm"),
      absent("rocm", true, "planish has no ROCm driver. Use vulkan or opencl for an AMD GPU"),
      absent("webgpu", false, "planish has no WebGPU driver. Use vulkan for the same GPU"),
      absent("tpu", true, "planish has no TPU driver. Use cpu or cuda"),
      absent("auto", false, "only a program can leave its device open. Name one"),
  };
  return table;
}

// They are only ever added, so that reading takes no lock.
std::array<const Backend*, 64> registered{};
std::atomic<size_t> registeredCount = 0;

std::vector<DeviceInfo> listOrFail(DeviceKind kind) {
  std::vector<DeviceInfo> found = backendOf(kind).list();
  for (int ordinal = 0; DeviceInfo& info : found) info.device = {kind, ordinal++};
  return found;
}

[[noreturn]] void failAsAbsent(Device device, const Error& reason) {
  fail("device '", device, "' is not available: ", reason.what(),
       ". Available here: ", joined(devices(), &DeviceInfo::device));
}

}  // namespace

void registerBackend(Backend backend) {
  static std::mutex mutex;
  const std::scoped_lock lock(mutex);
  const std::string& name = backend.name;
  if (name.empty() || name.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789_") != std::string::npos)
    fail("a driver cannot be named '", name, "': use lower-case letters, digits and _");
  for (size_t number = 0; number < backendCount(); ++number)
    if (backendOf(static_cast<DeviceKind>(number)).name == name || name == "mps")
      fail("there is a driver named '", name, "' already");
  if (registeredCount == registered.size())
    fail("no more than ", registered.size(), " drivers can be registered");
  registered[registeredCount] = new Backend(std::move(backend));
  ++registeredCount;
}

size_t backendCount() { return backends().size() + registeredCount; }

const Backend& backendOf(DeviceKind kind) {
  const auto number = static_cast<size_t>(kind);
  if (number >= backendCount()) fail("there is no kind of device with the number ", number);
  return number < backends().size() ? backends()[number] : *registered[number - backends().size()];
}

std::vector<DeviceInfo> devicesOf(DeviceKind kind) try { return listOrFail(kind); } catch (const Error&) {
  return {};  // Asking for one of its devices gives the reason.
}

std::vector<DeviceInfo> devices() {
  std::vector<DeviceInfo> all;
  for (size_t kind = 0; kind < backendCount(); ++kind)
    std::ranges::move(devicesOf(static_cast<DeviceKind>(kind)), std::back_inserter(all));
  return all;
}

void requireOrdinal(int ordinal, size_t count) {
  if (ordinal < 0 || std::cmp_greater_equal(ordinal, count))
    fail("its driver reports ", count, count == 1 ? " device" : " devices");
}

std::optional<std::string> whyAbsent(Device device) try {
  requireOrdinal(device.ordinal, listOrFail(device.kind).size());
  return std::nullopt;
} catch (const Error& error) {
  return error.what();
}

DeviceInfo describe(Device device) try {
  std::vector<DeviceInfo> found = listOrFail(device.kind);
  requireOrdinal(device.ordinal, found.size());
  return std::move(found[device.ordinal]);
} catch (const Error& error) {
  failAsAbsent(device, error);
}

Driver& driverFor(Device device) try {
  return backendOf(device.kind).open(device.ordinal);
} catch (const Error& error) {
  failAsAbsent(device, error);
}

std::vector<DType> allDTypes() {
  std::vector<DType> all(kDTypes.size());
  std::ranges::transform(kDTypes, all.begin(), &DTypeInfo::dtype);
  return all;
}

}  // namespace planish
