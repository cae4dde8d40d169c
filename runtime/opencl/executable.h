// A program's kernels and constants on one OpenCL device.
#pragma once

#include "runtime/opencl/devices.h"
#include "runtime/staged/constants.h"

namespace planish::opencl {

// An open device. It lives as long as the process.
struct Gpu {
  explicit Gpu(const PhysicalDevice& physical)
      : physical(physical),
        context(create("open the device", api().clCreateContext, nullptr, 1, &physical.handle, nullptr,
                       nullptr)) {}

  // Its commands run in order.
  Owned<cl_command_queue> makeQueue(cl_command_queue_properties flags = 0) const;

  const PhysicalDevice& physical;
  cl_context context;
};

struct Executable final : LoadedExecutable {
  Executable(Driver& driver, const Gpu& gpu, const Artifact& artifact,
             const format::ExecutableT& description);

  std::vector<std::unique_ptr<Runner>> makeRunners() const override;

  Driver& driver;
  const Gpu& gpu;
  const format::ProgramT& program;
  const format::ExecutableT& description;
  staged::Constants constants;
  std::vector<Owned<cl_program>> modules;
};

}  // namespace planish::opencl
