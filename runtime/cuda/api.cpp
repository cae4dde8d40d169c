#include "runtime/cuda/api.h"

#include "planish/error.h"

namespace planish::cuda {
namespace {

// Never unloaded: tensors may be freed while the process exits.
const Api& loadedApi() {
  static const Api* const loaded = new Api;
  return *loaded;
}

}  // namespace

void failWithResult(const char* function, Result result) {
  const char* text = nullptr;
  loadedApi().getErrorString.unchecked(result, &text);
  fail(function, " failed with CUDA error ", result, ": ", text != nullptr ? text : "unknown");
}

void failWithoutFunction(const char* function) {
  fail("the NVIDIA driver has no ", function, ": update it to one for CUDA 12 or later");
}

const Api& api() {
  static const uint32_t forks = [] {
    constexpr Result kNotInitialised = 3;
    if (loadedApi().init.unchecked(0) == kNotInitialised)
      fail("CUDA cannot start, as happens after a fork if the parent process was using it");
    loadedApi().init(0);
    return forkCount();
  }();
  if (forks != forkCount()) fail("CUDA cannot be used after a fork, since the parent process was using it");
  return loadedApi();
}

}  // namespace planish::cuda
