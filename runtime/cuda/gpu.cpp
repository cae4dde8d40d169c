#include "runtime/cuda/gpu.h"

#include <algorithm>

#include "planish/error.h"
#include "runtime/artifact_layout.h"

namespace planish::cuda {
namespace {

constexpr size_t kMaxSpareBlocks = 128;
constexpr size_t kMaxSpareBytes = size_t{256} << 20;

}  // namespace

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
  const size_t padded = alignedBufferBytes(bytes) + kBufferAlignment;
  const Scope scope(*this);
  void* start = takeSpare(padded);
  if (start == nullptr && api().memAlloc.unchecked(&start, padded) != 0) {
    freeSparesBeyond(0, 0);
    try {
      api().memAlloc(&start, padded);
    } catch (const Error& error) {
      fail("cannot allocate ", bytes, " bytes on the GPU: ", error.what());
    }
  }
  return {start, [this, padded](void* block) { keepSpare({block, padded}); }};
}

void Gpu::copy(void* destination, const void* source, size_t bytes) const {
  const Scope scope(*this);
  api().memcpyAsync(destination, source, bytes, nullptr);
  api().streamSynchronize(nullptr);
}

void* Gpu::takeSpare(size_t bytes) {
  const std::scoped_lock lock(sparesMutex_);
  const auto spare = std::ranges::find(spares_.rbegin(), spares_.rend(), bytes, &Block::bytes);
  if (spare == spares_.rend()) return nullptr;
  void* start = spare->start;
  spares_.erase(std::next(spare).base());
  spareBytes_ -= bytes;
  return start;
}

void Gpu::keepSpare(Block block) {
  if (forks_ != forkCount()) return;
  if (block.bytes > kMaxSpareBytes) return release(api().memFree, block.start);
  {
    const std::scoped_lock lock(sparesMutex_);
    spares_.push_back(block);
    spareBytes_ += block.bytes;
  }
  freeSparesBeyond(kMaxSpareBlocks, kMaxSpareBytes);
}

void Gpu::freeSparesBeyond(size_t count, size_t bytes) {
  const std::scoped_lock lock(sparesMutex_);
  while (spares_.size() > count || spareBytes_ > bytes) {
    release(api().memFree, spares_.front().start);
    spareBytes_ -= spares_.front().bytes;
    spares_.erase(spares_.begin());
  }
}

}  // namespace planish::cuda
