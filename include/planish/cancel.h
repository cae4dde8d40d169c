// Stopping a compile, or a run that loops, from another thread.
#pragma once

#include <atomic>

#include "planish/error.h"

namespace planish {

// Programs and states stay as they were. It is no Error, so that nothing takes it for a reason to try another
// way.
class PLANISH_EXPORT Cancelled : public std::runtime_error {
 public:
  Cancelled() : runtime_error("cancelled") {}
};

// While it lives, this thread's compiles and runs throw Cancelled once `flag` is set. They look at it between
// stages, kernels, weights and a loop's iterations.
class PLANISH_EXPORT CancelScope {
 public:
  explicit CancelScope(const std::atomic<bool>& flag);
  CancelScope(CancelScope&&) = delete;
  ~CancelScope();

  static void throwIfCancelled();

 private:
  const std::atomic<bool>& flag_;
  const CancelScope* outer_;
};

// For a language's own interrupts: `check` is asked at the same places, on every thread, and cancels with
// true.
PLANISH_EXPORT void setInterruptCheck(bool (*check)());

}  // namespace planish
