// Names for the places where tensors live and programs run.
#pragma once

#include <compare>
#include <cstdint>
#include <ostream>
#include <string>
#include <string_view>

#include "planish/error.h"

namespace planish {

// Artifacts store the numbers. Kinds that an application registers follow `automatic`.
enum class DeviceKind : uint8_t { cpu, cuda, vulkan, opencl, metal, wasm, rocm, webgpu, tpu, automatic };

struct PLANISH_EXPORT Device {
  DeviceKind kind = DeviceKind::cpu;
  int ordinal = 0;

  // Takes "KIND" or "KIND:N", whether or not this machine has it. "mps" is "metal", and "auto" leaves the
  // choice to each run.
  static Device parse(std::string_view text);
  // What `parse` reads back.
  std::string name() const;
  bool isHost() const { return kind == DeviceKind::cpu; }
  auto operator<=>(const Device&) const = default;
};

inline std::ostream& operator<<(std::ostream& out, Device device) { return out << device.name(); }

}  // namespace planish
