// What schedules need to know about a GPU.
#pragma once

#include <cstdlib>

namespace planish::gpu {

inline int knob(const char* name, int otherwise) {  // KNOB
  const char* text = std::getenv(name);
  return text ? std::atoi(text) : otherwise;
}

// Threads that run in step and can exchange values.
inline constexpr int kWarp = 32;

struct Hardware {
  int multiprocessors;
  // The most that one block can have. A multiprocessor has no more than this and `kReservedSharedBytes`.
  int sharedBytes;
  // Blocks that can write to each other's shared memory.
  int maxCluster = 1;
  // Whether a kernel can start while the one before it still runs.
  bool launchesEarly = false;
  // Whether one thread can have a whole tile copied to shared memory.
  bool hasBulkCopies = false;
  // Whether four warps can multiply 64 rows together, straight from shared memory.
  bool hasGroupProducts = false;

  static constexpr int kReservedSharedBytes = 1024;
  // What each block can have if this many are to share a multiprocessor.
  int sharedBytesAmong(int blocks) const {
    return (sharedBytes + kReservedSharedBytes) / blocks - kReservedSharedBytes;
  }
};

}  // namespace planish::gpu
