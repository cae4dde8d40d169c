// What schedules need to know about a GPU.
#pragma once

#include <algorithm>

namespace planish::gpu {

// Threads that run in step on an NVIDIA GPU.
inline constexpr int kWarp = 32;

struct Hardware {
  int multiprocessors;
  // The most that one block can have. A multiprocessor has no more than this and `kReservedSharedBytes`.
  int sharedBytes;
  // Threads that can exchange values, or 1 if that takes shared memory.
  int warp = kWarp;
  // In a block that reduces.
  int mostThreads = 512;
  int largestBlock = 1024;
  bool hasGlobalAtomics = true;
  // Blocks that can write to each other's shared memory.
  int maxCluster = 1;
  // Whether a kernel can start while the one before it still runs.
  bool launchesEarly = false;
  // Whether one thread can have a whole tile copied to shared memory.
  bool hasBulkCopies = false;
  // Whether four warps can multiply 64 rows together, straight from shared memory.
  bool hasGroupProducts = false;
  // Whether a kernel can take more registers than it uses.
  bool canClaimRegisters = false;

  static constexpr int kReservedSharedBytes = 1024;
  static constexpr int kSharedGranule = 128;
  // What each block can have if this many are to share a multiprocessor, with a granule to spare.
  int sharedBytesAmong(int blocks) const {
    if (blocks == 1) return sharedBytes;
    return (sharedBytes + kReservedSharedBytes) / blocks - kReservedSharedBytes - kSharedGranule;
  }

  // With one block on each multiprocessor. A cluster stays within a group of about 16, and the groups are
  // uneven.
  int clustersAtOnce(int cluster) const {
    if (cluster <= 2) return multiprocessors / cluster;
    return std::max(16 / cluster * multiprocessors * 10 / (16 * 11), 1);
  }
};

struct Residency {
  // How many blocks must fit on a multiprocessor.
  int blocks = 1;
  // Whether the kernel is to have one block on each at most. Any room beside it is then for the next kernel.
  bool isOneWave = false;
};

// Each quarter of a multiprocessor has its own registers.
inline constexpr int kQuarterRegisters = 16384;
inline constexpr int kRegisterGranule = 8;

// The most registers that a thread can have.
inline int registersEach(int threads, Residency residency) {
  const int warps = (threads / kWarp * residency.blocks + 3) / 4;
  const int share = std::min(kQuarterRegisters / (warps * kWarp) / kRegisterGranule * kRegisterGranule,
                             256 - kRegisterGranule);
  // The next kernel may take a granule more than its half.
  const bool isExactlyHalf = residency.blocks == 2 && share * warps * kWarp == kQuarterRegisters;
  return residency.isOneWave && isExactlyHalf ? share - kRegisterGranule : share;
}

}  // namespace planish::gpu
