#include "runtime/cuda/gpu.h"

#include "planish/error.h"
#include "runtime/artifact_layout.h"

namespace planish::cuda {

Gpu::Gpu(int ordinal) {
  int device = 0;
  api().deviceGet(&device, ordinal);
  api().primaryContextRetain(&context_, device);
}

Gpu::Scope::Scope(const Gpu& gpu) { api().contextPush(gpu.context_); }

Gpu::Scope::~Scope() {
  ContextHandle popped = nullptr;
  api().contextPop.unchecked(&popped);
}

std::shared_ptr<void> Gpu::allocate(size_t bytes) {
  return spares_.take(bytes, [&] {
    const Scope scope(*this);
    try {
      return make(api().memFree, api().memAlloc, alignedBufferBytes(bytes) + kBufferAlignment);
    } catch (const Error& error) {
      fail("cannot allocate ", bytes, " bytes on the GPU: ", error.what());
    }
  });
}

void Gpu::copy(void* destination, const void* source, size_t bytes) const {
  const Scope scope(*this);
  api().memcpyAsync(destination, source, bytes, nullptr);
  api().streamSynchronize(nullptr);
}

}  // namespace planish::cuda
