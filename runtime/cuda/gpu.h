// One CUDA device: its primary context, its memory, and ownership of the driver's objects.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <type_traits>

#include "runtime/cuda/api.h"
#include "runtime/spare_blocks.h"

namespace planish::cuda {

// Lives as long as the process.
class Gpu {
 public:
  explicit Gpu(int ordinal);

  // Makes the device's context this thread's for a while, and then restores the application's.
  class Scope {
   public:
    explicit Scope(const Gpu& gpu);
    Scope(Scope&&) = delete;
    ~Scope();
  };

  template <class Handle>
  using Owned = std::shared_ptr<std::remove_pointer_t<Handle>>;

  // Calls `create(&handle, arguments...)` in the current scope. The result may be dropped on any thread.
  template <class Handle, class Create, class... Arguments>
  Owned<Handle> make(const Call<Handle>& destroy, const Create& create, Arguments... arguments) const {
    Handle handle = nullptr;
    create(&handle, arguments...);
    return {handle, [this, &destroy](Handle made) { release(destroy, made); }};
  }

  // A block must be idle, or in use only by the default stream, when dropped.
  std::shared_ptr<void> allocate(size_t bytes);

  // Waits for the end.
  void copy(void* destination, const void* source, size_t bytes) const;

 private:
  template <class Handle>
  void release(const Call<Handle>& destroy, Handle handle) const noexcept {
    if (forks_ != forkCount() || api().contextPush.unchecked(context_) != 0) return;
    destroy.unchecked(handle);
    ContextHandle popped = nullptr;
    api().contextPop.unchecked(&popped);
  }

  ContextHandle context_ = nullptr;
  uint32_t forks_ = forkCount();
  SpareBlocks spares_;
};

}  // namespace planish::cuda
