// A routine's steps for one set of sizes, with their grids and addresses worked out.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <set>
#include <span>
#include <vector>

#include "runtime/artifact_generated.h"

namespace planish {

bool isSkipped(const format::StepT& step, std::span<const int64_t> slots);

// While these slots keep their values, so does the routine's plan.
std::set<uint32_t> slotsOfPlan(const format::RoutineT& routine, std::span<const int64_t> slots);

std::set<uint32_t> usedConstants(const format::ExecutableT& executable);

struct Launch {
  const format::StepT* step;
  std::array<uint32_t, 3> grid;
  size_t firstBuffer;
  int64_t matrixRows;
};

class LaunchPlan {
 public:
  // Reuses its memory, so that a change of shape allocates nothing once the plan is warm.
  void build(const format::ProgramT& program, const format::RoutineT& routine, std::span<const int64_t> slots,
             const std::byte* weights, std::byte* arena);
  // Likewise, given where each constant is.
  void build(const format::RoutineT& routine, std::span<const int64_t> slots,
             const std::function<void*(uint32_t)>& constantAt, std::byte* arena);

  // `addressOf` takes an index into the inputs followed by the outputs. `changed` takes one into
  // `launches()`, and is called once for each launch that has a new address.
  template <class AddressOf, class Changed>
  void bind(const AddressOf& addressOf, const Changed& changed) {
    for (auto use = uses_.begin(); use != uses_.end();) {
      const size_t launch = use->launch;
      bool differs = false;
      for (; use != uses_.end() && use->launch == launch; ++use) {
        void* address = addressOf(use->argument);
        if (buffers_[use->buffer] == address) continue;
        buffers_[use->buffer] = address;
        differs = true;
      }
      if (differs) changed(launch);
    }
  }

  // For two plans with the same steps. The addresses of arguments do not count as a difference.
  bool differs(const LaunchPlan& other, size_t launch) const;
  void bindLike(const LaunchPlan& other);

  const std::vector<Launch>& launches() const { return launches_; }
  // Those of all launches, in order.
  std::span<void* const> buffers() const { return buffers_; }
  std::span<void* const> buffers(const Launch& launch) const {
    return std::span(buffers_).subspan(launch.firstBuffer, launch.step->buffers.size());
  }

 private:
  struct ArgumentUse {
    size_t launch;
    size_t buffer;
    size_t argument;
  };

  std::vector<Launch> launches_;
  std::vector<void*> buffers_;
  std::vector<ArgumentUse> uses_;
};

}  // namespace planish
