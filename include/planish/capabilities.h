// What this machine's devices are, and what they can do.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "planish/device.h"
#include "planish/dtype.h"

namespace planish {

// A software device is a GPU's interface, emulated on the CPU.
enum class DeviceType : uint8_t { cpu, discrete, integrated, software };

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

}  // namespace planish
