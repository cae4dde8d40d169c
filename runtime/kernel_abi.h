// How the runtime calls generated code.
//
// A CUDA kernel takes one pointer for each of its step's buffers, then `sizes`, then `status`.
#pragma once

#include <cstdint>

namespace planish {

inline constexpr uint32_t kKernelAbiVersion = 1;

// Constants, arena buffers and scratch memory start on this boundary. Inputs and outputs are aligned to their
// element on the CPU, and to 16 bytes on a GPU.
inline constexpr int64_t kBufferAlignment = 128;

// Runs one of a step's independent tasks.
//   sizes:   the values of the program's symbols
//   scratch: memory private to the calling thread, of undefined content
//   status:  set to 1 + an index into `Executable.faults` by a kernel that meets bad data
using CpuKernel = void (*)(void* const* buffers, const int64_t* sizes, uint32_t* status, void* scratch,
                           int64_t task);

}  // namespace planish
