// A program's kernels and constants, on a GPU.
#pragma once

#include <memory>
#include <vector>

#include "runtime/cuda/gpu.h"
#include "runtime/driver.h"

namespace planish::cuda {

struct Executable final : LoadedExecutable {
  Executable(Gpu& gpu, const Artifact& artifact, const format::ExecutableT& description);
  std::vector<std::unique_ptr<Runner>> makeRunners() const override;

  Gpu& gpu;
  const format::ProgramT& program;
  const format::ExecutableT& description;
  struct Code {
    Gpu::Owned<Library> library;
    Module module = nullptr;
  };
  std::vector<Code> modules;
  std::vector<Function> functions;
  std::shared_ptr<void> weights;
};

}  // namespace planish::cuda
