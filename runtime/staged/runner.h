// The part of a run that Vulkan and OpenCL share: one copy to the device, the launches, and one copy back.
//
// A block of device memory holds, in order: the addresses of the launches' buffers, the sizes, the host's
// inputs, the status, the host's outputs, and any of the device's tensors that are not aligned. Host memory
// mirrors it.
#pragma once

#include "runtime/kernel_abi.h"
#include "runtime/launch_plan.h"
#include "runtime/staged/constants.h"

namespace planish::staged {

class StagedRunner : public Runner {
 public:
  StagedRunner(Driver& driver, const format::ProgramT& program, const format::RoutineT& routine,
               const Constants& constants)
      : driver_(driver), program_(program), routine_(routine), constants_(constants) {}

  void resize(std::span<const int64_t> slots) final;
  uint32_t run(const Arguments& arguments) final;
  double timeRun(const Arguments& arguments, int runs) final;
  std::vector<double> timeSteps(const Arguments& arguments, int runs) final;

 protected:
  // Offsets into the block. What lies before `outputs` is sent, and what lies from `status` to `end` is
  // fetched.
  struct Layout {
    std::byte* block = nullptr;
    size_t sizes = 0;
    size_t status = 0;
    size_t outputs = 0;
    size_t end = 0;

    bool operator==(const Layout&) const = default;
  };
  // Since the last `execute` that succeeded.
  struct Changes {
    bool launches = true;  // their grids, or the layout
    bool addresses = true;
  };

  const LaunchPlan& plan() const { return plan_; }
  const Layout& layout() const { return layout_; }

 private:
  // Replaces the mirror.
  virtual std::byte* makeMirror(size_t bytes) = 0;
  // Sends, launches, fetches, and waits.
  virtual void execute(Changes changes) = 0;
  // Launches again, and returns the seconds for each launch, or one number for them all.
  virtual std::vector<double> measure(bool byLaunch) = 0;

  // The executor counts this memory itself.
  struct Block {
    std::shared_ptr<void> memory;
    size_t bytes = 0;

    void replace(Driver& driver, size_t wanted);
  };

  void place(const Arguments& arguments);
  std::vector<double> medians(bool byLaunch, int runs);

  Driver& driver_;
  const format::ProgramT& program_;
  const format::RoutineT& routine_;
  const Constants& constants_;
  std::span<const int64_t> symbols_;
  Block arena_;
  Block block_;
  std::byte* mirror_ = nullptr;
  LaunchPlan plan_;
  Layout layout_;
  Changes changes_;
  std::vector<std::optional<size_t>> offsets_;  // of the arguments that are not used in place
};

}  // namespace planish::staged
