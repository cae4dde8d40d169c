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
  static const Api& initialised = []() -> const Api& {
    loadedApi().init(0);
    return loadedApi();
  }();
  return initialised;
}

}  // namespace planish::cuda
