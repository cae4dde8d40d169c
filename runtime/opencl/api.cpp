#include "runtime/opencl/api.h"

#include "planish/error.h"

namespace planish::opencl {

Api::Api() {
#define PLANISH_FIND(name)                                                   \
  cl##name = reinterpret_cast<decltype(cl##name)>(library.find("cl" #name)); \
  if (cl##name == nullptr) fail("the OpenCL loader has no cl" #name ": update it to OpenCL 2.1 or later");
  PLANISH_OPENCL_FUNCTIONS(PLANISH_FIND)
#undef PLANISH_FIND
}

const Api& api() {
  // Never unloaded: tensors may be freed while the process exits.
  static const Api& loaded = *new Api;
  if (loaded.forks != forkCount())
    fail("OpenCL cannot be used after a fork, since the parent process was using it");
  return loaded;
}

void check(cl_int result, const char* doing) {
  switch (result) {
    case CL_SUCCESS: return;
    case CL_MEM_OBJECT_ALLOCATION_FAILURE: fail("cannot ", doing, ": the device is out of memory");
    case CL_OUT_OF_HOST_MEMORY: fail("cannot ", doing, ": the host is out of memory");
    // A kernel's own limit may be below its device's.
    case CL_INVALID_WORK_GROUP_SIZE:
    case CL_INVALID_WORK_ITEM_SIZE:
      fail("cannot ", doing, ": a kernel has too many threads. Compile for a target with +threads=128");
    // OpenCL has no word for a lost device, and drivers choose among these.
    case CL_OUT_OF_RESOURCES:
    case CL_DEVICE_NOT_AVAILABLE:
    case CL_INVALID_COMMAND_QUEUE:
      fail("cannot ", doing, ": the device was lost, or is out of resources (OpenCL error ", result, ")");
    default: fail("cannot ", doing, ": OpenCL reports the error ", result);
  }
}

}  // namespace planish::opencl
