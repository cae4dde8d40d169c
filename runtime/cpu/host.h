// What this machine's processor is and can do.
#pragma once

#include <algorithm>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace planish {

struct HostCpu {
  std::string name;
  // As LLVM spells them.
  std::vector<std::string> features;
  // Of one core's data caches.
  int64_t l1Bytes = 0;
  int64_t l2Bytes = 0;

  bool has(std::string_view feature) const { return std::ranges::find(features, feature) != features.end(); }
  // Its widest family of vector instructions.
  std::string simdLevel() const;
};

HostCpu hostCpu();

// One thread for each physical core that this process may keep busy.
int defaultThreadCount();

}  // namespace planish
