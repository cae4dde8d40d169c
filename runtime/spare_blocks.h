// Keeps a GPU's freed memory for a while. Its driver's allocator is slow, and an output that comes back at
// the same address needs no change to recorded launches.
#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <vector>

#include "runtime/os.h"

namespace planish {

// Must outlive the memory that it gives.
class SpareBlocks {
 public:
  using Allocate = std::function<std::shared_ptr<void>()>;

  // A spare block of just this size, or else a new one. If that fails, it frees all spares and tries again.
  std::shared_ptr<void> take(size_t bytes, const Allocate& allocate);

 private:
  struct Block {
    std::shared_ptr<void> memory;
    size_t bytes;
  };

  std::shared_ptr<void> findSpare(size_t bytes);
  void keep(Block block);
  void freeBeyond(size_t count, size_t bytes);

  uint32_t forks_ = forkCount();
  std::mutex mutex_;
  std::vector<Block> blocks_;  // the oldest first
  size_t bytes_ = 0;
};

}  // namespace planish
