// What this machine's devices are, and what they can do.
#pragma once

#include <array>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "planish/device.h"
#include "planish/dtype.h"

namespace planish {

// A software device is a GPU's interface, emulated on the CPU.
enum class DeviceType : uint8_t { cpu, discrete, integrated, software };

constexpr std::string_view nameOf(DeviceType type) {
  return std::array<std::string_view, 4>{"cpu", "discrete", "integrated",
                                         "software"}[static_cast<size_t>(type)];
}

// What a driver says of one device.
struct DeviceInfo {
  Device device;
  DeviceType type = DeviceType::cpu;
  std::string model;
  // Of the vendor's driver or interface.
  std::string version;
  // What to compile for, as CompileOptions::targets spells it.
  std::string target;
  // Instruction sets for a CPU, the compute capability ("sm_90") or extensions for a GPU.
  std::vector<std::string> features;
  // Usable cores for a CPU, multiprocessors for a GPU. 0 if the driver does not tell.
  int processors = 0;
  // How many threads can work together: those of a run on a CPU, those of a block on a GPU.
  int threads = 0;
  int64_t totalBytes = 0;
  int64_t maxTensorBytes = 0;
  std::vector<DType> dtypes;
  // A CPU's widest instruction set, such as "avx2".
  std::string simd;
  bool tensorCores = false;
  // 0 without subgroup operations.
  int subgroupSize = 0;
};

// The devices that this machine has, the CPU first.
PLANISH_EXPORT std::vector<DeviceInfo> devices();

// What a device's driver and the compiler can do together.
struct PLANISH_EXPORT Capabilities : DeviceInfo {
  // Empty if this machine has the device. Otherwise nothing is supported.
  std::string whyAbsent;
  std::optional<int64_t> freeBytes;
  int maxRank = 0;

  // The rest needs the compiler, which the runtime library lacks.
  bool jit = false;
  bool autodiff = false;
  bool batching = false;
  bool sparse = false;
  // Whether CompileOptions::precision has an effect.
  bool mixedPrecision = false;
  bool distributed = false;
  // What `supports` knows, by Python's names and by ONNX's. The reductions are operations too.
  std::vector<std::string> operations;
  std::vector<std::string> reductions;
  std::vector<std::string> onnxOperators;

  bool isPresent() const { return whyAbsent.empty(); }
  // Those six features, by name.
  std::vector<std::pair<std::string_view, bool>> abilities() const;
  // For operands of this type. An ONNX operator's own rules for types are not checked.
  bool supports(std::string_view operation, DType dtype = DType::f32) const;
  bool supportsReduction(std::string_view reduction, DType dtype = DType::f32) const;
  bool supportsEinsum(const std::string& equation, DType dtype = DType::f32) const;
  std::string summary() const;
};

PLANISH_EXPORT Capabilities capabilities(Device device = {});

// For an artifact, or a model, which it compiles. It fails only if the file cannot be read.
PLANISH_EXPORT std::optional<std::string> whyCannotExecuteOn(const std::filesystem::path& file,
                                                             Device device);
inline bool canExecuteOn(const std::filesystem::path& file, Device device) {
  return !whyCannotExecuteOn(file, device);
}

}  // namespace planish
