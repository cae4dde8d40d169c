// What a program keeps from run to run, such as a decoder's keys and values. See CompileOptions::state.
#pragma once

#include <cstdint>
#include <memory>

#include "planish/error.h"

namespace planish {

class Program;

// One conversation. It lives on the program's device, and a run that fails leaves it as it was. Calls on one
// state take turns.
class PLANISH_EXPORT State {
 public:
  // Tensors that grow start empty, and hold up to `capacity` positions. The others start as zeros.
  State(const Program& program, int64_t capacity, int64_t batch = 1);
  State(const State& other);
  State(State&& other) noexcept;
  State& operator=(State other) noexcept;
  ~State();

  // The positions that the growing tensors hold.
  int64_t length() const;
  // Forgets all but the first `length` positions.
  void truncate(int64_t length);
  void reset();

  class Impl;
  Impl& impl() const { return *impl_; }

 private:
  std::unique_ptr<Impl> impl_;
};

}  // namespace planish
