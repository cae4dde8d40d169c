// Names for the places where tensors live and programs run.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "planish/error.h"

namespace planish {

enum class DeviceKind : uint8_t { cpu, cuda };

struct PLANISH_EXPORT Device {
  DeviceKind kind = DeviceKind::cpu;
  int ordinal = 0;

  // Takes "cpu", "cuda" or "cuda:N", whether or not this machine has it.
  static Device parse(std::string_view text);
  std::string name() const;
  bool isHost() const { return kind == DeviceKind::cpu; }
  bool operator==(const Device&) const = default;
};

struct DeviceInfo {
  Device device;
  std::string model;
  // Instruction sets for a CPU, the compute capability ("sm_90") for a GPU.
  std::vector<std::string> features;
  // Usable threads for a CPU, multiprocessors for a GPU.
  int processors = 0;
};

// The devices that this machine has, the CPU first.
PLANISH_EXPORT std::vector<DeviceInfo> devices();

}  // namespace planish
