// With PLANISH_GUARD_PAGES=1, a kernel that reads or writes outside one of its buffers stops the process.
#pragma once

#include <cstdlib>
#include <span>
#include <string_view>

#include "runtime/cpu/thread_pool.h"
#include "runtime/driver.h"

namespace planish {

inline bool guardsPages() {
  const char* variable = std::getenv("PLANISH_GUARD_PAGES");
  return variable != nullptr && std::string_view(variable) == "1";
}

struct GuardedStep {
  const format::ProgramT& program;
  const format::RoutineT& routine;
  const format::StepT& step;
  std::span<const int64_t> slots;
  const Arguments& arguments;
};

// Runs the tasks on copies of the buffers, twice: with an inaccessible page just before each, then just
// after. Buffers that are promised an alignment may be read up to its next multiple.
void runGuarded(const GuardedStep& guarded, const Job& job, uint32_t tasks);

}  // namespace planish
