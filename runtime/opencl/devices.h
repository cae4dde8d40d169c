// The OpenCL devices that can run our kernels, and what each has.
#pragma once

#include "planish/capabilities.h"
#include "runtime/opencl/api.h"

namespace planish::opencl {

struct PhysicalDevice {
  cl_device_id handle = nullptr;
  DeviceInfo info;
  bool takesPtx = false;  // in place of SPIR-V
};

// Fails, with the reason, if there are none.
const std::vector<PhysicalDevice>& physicalDevices();

}  // namespace planish::opencl
