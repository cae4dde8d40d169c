// How a program comes by its device, when that is left to planish.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "planish/device.h"

namespace planish {

// What the device "auto" goes by.
enum class Preset : uint8_t {
  fastest,    // the least time for each run's sizes, transfers included
  preferGpu,  // the first GPU that can run the program, whatever the sizes
  lowPower,   // like `fastest`, but no discrete GPU
  inOrder,    // the first device that can run the program, so that results never depend on timing
};

inline Preset parsePreset(std::string_view text) {
  if (text == "fastest") return Preset::fastest;
  if (text == "prefer_gpu") return Preset::preferGpu;
  if (text == "low_power") return Preset::lowPower;
  if (text == "in_order") return Preset::inOrder;
  fail("unknown preset '", text, "': expected fastest, prefer_gpu, low_power or in_order");
}

struct SelectionOptions {
  // The devices that "auto" and a fallback may take, the preferred first. By default the CPU, then discrete
  // and then integrated GPUs.
  std::vector<Device> order;
  Preset preset = Preset::fastest;
  // Whether a named device that is absent, or cannot run the program, gives way to one of `order`.
  bool allowFallback = false;
};

// Times are tracked only while each run has a choice.
struct DeviceRecord {
  Device device;
  // Empty if it may be chosen.
  std::string whyNot;
  int64_t runs = 0;
  double totalSeconds = 0;
  // For the latest run's sizes: from its work alone, and corrected by the tracked times.
  double estimatedSeconds = 0;
  double predictedSeconds = 0;
};

struct Selection {
  // That of the latest run.
  Device device;
  std::string reason;
  // All that were considered.
  std::vector<DeviceRecord> devices;
};

}  // namespace planish
