// A program's code and weights on one device. Most programs have one site, and others also one for each
// device that some of their blocks are placed on.
#pragma once

#include "runtime/driver.h"
#include "runtime/memory.h"

namespace planish {

using Executables = std::vector<std::unique_ptr<format::ExecutableT>>;

// The first that the device can run. Fails with the reasons if there is none.
const format::ExecutableT& chooseExecutable(const Artifact& artifact, const Executables& among,
                                            Device device);

struct Site {
  Site(const Artifact& artifact, const Executables& among, Device device, const LoadOptions& options);

  Device device;
  const format::ExecutableT& executable;
  int64_t weightBytes = 0;
  MemoryCharge weights;
  std::unique_ptr<const LoadedExecutable> loaded;
};

// In the order in which blocks number them, with `home` first.
std::vector<Site> loadSites(const Artifact& artifact, Device home, const LoadOptions& options);

}  // namespace planish
