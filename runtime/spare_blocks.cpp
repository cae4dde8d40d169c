#include "runtime/spare_blocks.h"

#include <algorithm>

#include "planish/error.h"
#include "runtime/artifact_layout.h"

namespace planish {
namespace {

constexpr size_t kMostBlocks = 128;
constexpr size_t kMostBytes = size_t{256} << 20;

}  // namespace

std::shared_ptr<void> SpareBlocks::take(size_t bytes, const Allocate& allocate) {
  // After a fork, the driver says why it cannot be used.
  if (forks_ != forkCount()) return allocate();
  bytes = alignedBufferBytes(bytes);
  std::shared_ptr<void> memory = findSpare(bytes);
  try {
    if (!memory) memory = allocate();
  } catch (const Error&) {
    freeBeyond(0, 0);
    memory = allocate();
  }
  void* start = memory.get();
  return {start, [this, block = Block{std::move(memory), bytes}](void*) mutable { keep(std::move(block)); }};
}

std::shared_ptr<void> SpareBlocks::findSpare(size_t bytes) {
  const std::scoped_lock lock(mutex_);
  const auto spare = std::ranges::find(blocks_.rbegin(), blocks_.rend(), bytes, &Block::bytes);
  if (spare == blocks_.rend()) return nullptr;
  std::shared_ptr<void> memory = std::move(spare->memory);
  blocks_.erase(std::next(spare).base());
  bytes_ -= bytes;
  return memory;
}

void SpareBlocks::keep(Block block) {
  if (forks_ != forkCount() || block.bytes > kMostBytes) return;
  {
    const std::scoped_lock lock(mutex_);
    bytes_ += block.bytes;
    blocks_.push_back(std::move(block));
  }
  freeBeyond(kMostBlocks, kMostBytes);
}

void SpareBlocks::freeBeyond(size_t count, size_t bytes) {
  const std::scoped_lock lock(mutex_);
  while (blocks_.size() > count || bytes_ > bytes) {
    bytes_ -= blocks_.front().bytes;
    blocks_.erase(blocks_.begin());
  }
}

}  // namespace planish
