// The sample program's code, written by hand to the kernel ABI. Each task handles one row of four.
#include <cstdint>
#include <type_traits>

#include "planish/error.h"
#include "runtime/kernel_abi.h"

// It goes through scratch memory, so threads that shared theirs would mix up rows.
extern "C" PLANISH_EXPORT void addBias(void* const* buffers, const int64_t* /*sizes*/, uint32_t* /*status*/,
                                       void* scratch, int64_t row) {
  auto* sums = static_cast<volatile float*>(scratch);
  for (int column = 0; column < 4; ++column)
    sums[column] =
        static_cast<float*>(buffers[0])[4 * row + column] + static_cast<float*>(buffers[1])[column];
  for (int column = 0; column < 4; ++column) static_cast<float*>(buffers[2])[4 * row + column] = sums[column];
}

extern "C" PLANISH_EXPORT void gatherRows(void* const* buffers, const int64_t* sizes, uint32_t* status,
                                          void* /*scratch*/, int64_t row) {
  int64_t source = static_cast<int64_t*>(buffers[1])[row];
  if (source < 0 || source >= sizes[0]) {
    *status = 1;
    source = 0;
  }
  for (int column = 0; column < 4; ++column)
    static_cast<float*>(buffers[2])[4 * row + column] = static_cast<float*>(buffers[0])[4 * source + column];
}

static_assert(std::is_same_v<decltype(&addBias), planish::CpuKernel>);
static_assert(std::is_same_v<decltype(&gatherRows), planish::CpuKernel>);
