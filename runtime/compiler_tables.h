// What the compiler tells the runtime of itself, in a library that holds both.
#pragma once

#include <filesystem>
#include <memory>
#include <string_view>

#include "planish/capabilities.h"

namespace planish {

class Artifact;

struct CompilerTables {
  // Fills in the features and the lists of operations.
  void (*describe)(Capabilities& capabilities);
  bool (*supports)(const DeviceInfo& device, std::string_view operation, DType dtype);
  bool (*supportsEinsum)(const DeviceInfo& device, const std::string& equation, DType dtype);
  // Fails with the reason if the model cannot be compiled for the device.
  std::shared_ptr<const Artifact> (*compileModel)(const std::filesystem::path& model,
                                                  const DeviceInfo& device);
};

// Set at start-up. Null in the runtime alone.
inline const CompilerTables* compilerTables = nullptr;

}  // namespace planish
