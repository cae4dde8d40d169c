#include "runtime/backends.h"

#include <utility>

#include "planish/text.h"
#include "runtime/cpu/driver.h"
#include "runtime/cuda/driver.h"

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
      absent("vulkan", true, "this build has no Vulkan driver"),
      absent("opencl", true, "this build has no OpenCL driver"),
      absent("metal", false, "it needs an Apple machine. Use vulkan for other GPUs"),
      absent("wasm", false, "planish has no WebAssembly driver. Use cpu"),
      absent("rocm", true, "planish has no ROCm driver. Use vulkan or opencl for an AMD GPU"),
      absent("webgpu", false, "planish has no WebGPU driver. Use vulkan for the same GPU"),
      absent("tpu", true, "planish has no TPU driver. Use cpu or cuda"),
      absent("auto", false, "only a program can leave its device open. Name one"),
  };
  return table;
}

std::vector<DeviceInfo> devicesOf(DeviceKind kind) {
  std::vector<DeviceInfo> found = backendOf(kind).list();
  for (int ordinal = 0; DeviceInfo& info : found) info.device = {kind, ordinal++};
  return found;
}

[[noreturn]] void failAsAbsent(Device device, const Error& reason) {
  fail("device '", device, "' is not available: ", reason.what(),
       ". Available here: ", joined(devices(), &DeviceInfo::device));
}

}  // namespace

size_t backendCount() { return backends().size(); }

const Backend& backendOf(DeviceKind kind) {
  const auto number = static_cast<size_t>(kind);
  if (number >= backendCount()) fail("there is no kind of device with the number ", number);
  return backends()[number];
}

std::vector<DeviceInfo> devices() {
  std::vector<DeviceInfo> all;
  for (size_t kind = 0; kind < backendCount(); ++kind) {
    try {
      std::ranges::move(devicesOf(static_cast<DeviceKind>(kind)), std::back_inserter(all));
    } catch (const Error&) {
      continue;  // Asking for one of its devices gives the reason.
    }
  }
  return all;
}

DeviceInfo describe(Device device) try {
  std::vector<DeviceInfo> found = devicesOf(device.kind);
  if (device.ordinal < 0 || device.ordinal >= std::ssize(found))
    fail("its driver reports ", found.size(), found.size() == 1 ? " device" : " devices");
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
