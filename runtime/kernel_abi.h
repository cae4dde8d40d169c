// How the runtime calls generated code.
//
// A CUDA or OpenCL kernel takes one pointer for each of its step's buffers, then `sizes`, then `status`.
#pragma once

#include <cstdint>

namespace planish {

inline constexpr uint32_t kKernelAbiVersion = 1;

// Constants, arena buffers and scratch memory start on this boundary. Inputs and outputs are aligned to their
// element on the CPU, and to the second number on a GPU.
inline constexpr int64_t kBufferAlignment = 128;
inline constexpr uintptr_t kGpuAlignment = 16;

// Runs one of a step's independent tasks.
//   sizes:   the values of the program's symbols
//   scratch: memory private to the calling thread, of undefined content
//   status:  set to 1 + an index into `Executable.faults` by a kernel that meets bad data
using CpuKernel = void (*)(void* const* buffers, const int64_t* sizes, uint32_t* status, void* scratch,
                           int64_t task);

// What `status` points at on Vulkan and OpenCL, which have no clock that a kernel can read.
struct GpuStatus {
  uint32_t fault;
  uint64_t entropy;  // new for each run
};

// A Vulkan kernel's push constants. The first three are device addresses.
struct VulkanParameters {
  uint64_t buffers;  // of the addresses of the step's buffers
  uint64_t sizes;
  uint64_t status;
  // A grid that is larger than the device allows takes several dispatches.
  uint32_t firstBlock;
};

}  // namespace planish
