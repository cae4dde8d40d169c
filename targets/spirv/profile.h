// The description of a device that code is specialised for.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "planish/device.h"
#include "runtime/gpu_features.h"
#include "targets/gpu/hardware.h"

namespace planish::spirv {

struct MatrixShape {
  int rows;
  int columns;
  int depth;
};

struct Profile {
  // Takes a target's name, such as "vulkan", "opencl:1", "vulkan:nvidia" or "metal-int8+shared=16384".
  explicit Profile(const std::string& target);

  // Says whether it had the feature, with whatever value.
  bool drop(const std::string& feature);

  bool isOpenCl() const { return device == DeviceKind::opencl; }
  bool has(const std::string& feature) const;
  // 0 without subgroup operations.
  int subgroup() const { return feature::numberOf(features, feature::kSubgroup); }
  std::optional<MatrixShape> matrix() const;
  gpu::Hardware hardware() const;

  std::string name;
  DeviceKind device;
  std::vector<std::string> features;
};

}  // namespace planish::spirv
