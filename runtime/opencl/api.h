// OpenCL's loader, opened when first needed, and ownership of its objects.
#pragma once

#define CL_TARGET_OPENCL_VERSION 300
#include <CL/cl.h>

#include "runtime/os.h"

namespace planish::opencl {

// clang-format off
#define PLANISH_OPENCL_FUNCTIONS(F) \
  F(BuildProgram) F(CreateCommandQueueWithProperties) F(CreateContext) F(CreateKernel) F(CreateProgramWithBinary) \
  F(CreateProgramWithIL) F(EnqueueNDRangeKernel) F(EnqueueSVMMemcpy) F(Finish) F(GetDeviceIDs) F(GetDeviceInfo) \
  F(GetEventProfilingInfo) F(GetPlatformIDs) F(GetProgramBuildInfo) F(ReleaseCommandQueue) F(ReleaseEvent) \
  F(ReleaseKernel) F(ReleaseProgram) F(SetKernelArgSVMPointer) F(SVMAlloc) F(SVMFree)
// clang-format on

struct Api {
  Api();

  SharedLibrary library{"libOpenCL.so.1"};
  uint32_t forks = forkCount();
#define PLANISH_DECLARE(name) decltype(&::cl##name) cl##name = nullptr;
  PLANISH_OPENCL_FUNCTIONS(PLANISH_DECLARE)
#undef PLANISH_DECLARE
};

// Fails if there is no loader, or in the child of a fork.
const Api& api();

// `doing` completes "cannot ...".
void check(cl_int result, const char* doing);

template <class Handle>
using Owned = std::shared_ptr<std::remove_pointer_t<Handle>>;

template <class Handle>
Owned<Handle> own(Handle handle, cl_int (*release)(Handle)) {
  return {handle, [release, forks = forkCount()](Handle made) {
            if (forks == forkCount()) release(made);
          }};
}

// For the functions that return a handle, and their result through the last argument.
template <class Create, class... Arguments>
auto create(const char* doing, Create function, Arguments... arguments) {
  cl_int result = CL_SUCCESS;
  const auto handle = function(arguments..., &result);
  check(result, doing);
  return handle;
}

// Empty if the query fails.
template <class Query, class... Arguments>
std::string textFrom(Query query, Arguments... arguments) {
  size_t bytes = 0;
  if (query(arguments..., 0, nullptr, &bytes) != CL_SUCCESS) return {};
  std::string text(bytes, '\0');
  query(arguments..., bytes, text.data(), nullptr);
  return text.substr(0, text.find('\0'));
}

}  // namespace planish::opencl
