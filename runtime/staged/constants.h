// An executable's constants on a device whose allocations have a limit.
#pragma once

#include "runtime/driver.h"

namespace planish::staged {

class Constants {
 public:
  // Copies those that the executable uses.
  Constants(Driver& driver, const Artifact& artifact, const format::ExecutableT& executable);

  void* operator[](uint32_t index) const { return addresses_[index]; }

 private:
  std::vector<std::shared_ptr<void>> blocks_;
  std::vector<void*> addresses_;
};

}  // namespace planish::staged
