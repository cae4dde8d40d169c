// The part of the C API that tells of devices and their memory.
#include <vector>

#include "planish/capabilities.h"
#include "planish/memory.h"
#include "runtime/c_calls.h"

// NOLINTBEGIN(readability-identifier-naming): the parameters have the C header's names.
namespace planish {
namespace {

// The C struct, and what its pointers lead to.
struct HeldCapabilities : planish_capabilities {
  explicit HeldCapabilities(Device device) : planish_capabilities(), source(capabilities(device)) {
    for (const DType dtype : source.dtypes) dtypeNumbers.push_back(static_cast<int32_t>(dtype));
    name = deviceName.c_str();
    why_absent = source.isPresent() ? nullptr : source.whyAbsent.c_str();
    summary = summaryText.c_str();
    info = {.type = static_cast<int32_t>(source.type),
            .model = source.model.c_str(),
            .version = source.version.c_str(),
            .target = source.target.c_str(),
            .processors = source.processors,
            .threads = source.threads,
            .total_bytes = source.totalBytes,
            .max_tensor_bytes = source.maxTensorBytes,
            .dtypes = dtypeNumbers.data(),
            .dtype_count = dtypeNumbers.size(),
            .simd = source.simd.c_str(),
            .tensor_cores = source.tensorCores,
            .subgroup_size = source.subgroupSize};
    free_bytes = source.freeBytes.value_or(-1);
    max_rank = source.maxRank;
    jit = source.jit;
    autodiff = source.autodiff;
    batching = source.batching;
    sparse = source.sparse;
    mixed_precision = source.mixedPrecision;
    distributed = source.distributed;
  }

  Capabilities source;
  std::string deviceName = source.device.name();
  std::string summaryText = source.summary();
  std::vector<int32_t> dtypeNumbers;
};

const Capabilities& sourceOf(const planish_capabilities* capabilities) {
  return static_cast<const HeldCapabilities&>(required(capabilities, "capabilities")).source;
}

Device deviceNamed(const char* device) { return Device::parse(&required(device, "device")); }

}  // namespace
}  // namespace planish

using namespace planish;

size_t planish_device_count() { return devices().size(); }

planish_status planish_capabilities_at(size_t index, const planish_capabilities** capabilities) {
  return guarded([&] {
    required(capabilities, "capabilities") = nullptr;
    const std::vector<DeviceInfo> all = devices();
    if (index >= all.size()) fail("there is no device ", index, ": this machine has ", all.size());
    *capabilities = new HeldCapabilities(all[index].device);
  });
}

planish_status planish_capabilities_of(const char* device, const planish_capabilities** capabilities) {
  return guarded([&] {
    required(capabilities, "capabilities") = nullptr;
    *capabilities = new HeldCapabilities(deviceNamed(device));
  });
}

void planish_capabilities_free(const planish_capabilities* capabilities) {
  delete static_cast<const HeldCapabilities*>(capabilities);
}

planish_status planish_supports(const planish_capabilities* capabilities, const char* operation,
                                int32_t dtype, bool* answer) {
  return guarded([&] {
    required(answer, "answer") =
        sourceOf(capabilities).supports(&required(operation, "operation"), requiredDType(dtype));
  });
}

planish_status planish_supports_einsum(const planish_capabilities* capabilities, const char* equation,
                                       int32_t dtype, bool* answer) {
  return guarded([&] {
    required(answer, "answer") =
        sourceOf(capabilities).supportsEinsum(&required(equation, "equation"), requiredDType(dtype));
  });
}

planish_status planish_can_execute_on(const char* path, const char* device) {
  return guarded([&] {
    if (const auto reason = whyCannotExecuteOn(&required(path, "path"), deviceNamed(device))) fail(*reason);
  });
}

planish_status planish_memory_get(const char* device, planish_memory_use* use) {
  return guarded([&] {
    const MemoryUse found = memoryUse(deviceNamed(device));
    required(use, "use") = {found.usedBytes, found.peakBytes, found.freeBytes.value_or(-1),
                            found.limitBytes.value_or(-1)};
  });
}

planish_status planish_memory_reset_peak(const char* device) {
  return guarded([&] { resetPeakMemory(deviceNamed(device)); });
}

planish_status planish_memory_set_limit(const char* device, int64_t bytes) {
  return guarded(
      [&] { setMemoryLimit(deviceNamed(device), bytes == -1 ? std::nullopt : std::optional(bytes)); });
}
// NOLINTEND(readability-identifier-naming)
