// An executable's steps for one plan of launches, as a CUDA graph.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "runtime/cuda/executable.h"
#include "runtime/launch_plan.h"

namespace planish::cuda {

// Every method needs the device's Scope.
class StepGraph {
 public:
  // Takes only the first `maxSteps` of the steps that are not skipped.
  StepGraph(const Executable& executable, const format::RoutineT& routine, LaunchPlan plan,
            std::span<const int64_t> slots, uint32_t* status, size_t maxSteps = SIZE_MAX);

  bool isFor(std::span<const int64_t> slots) const;
  // How many of its launches differ in `plan`, whatever its arguments are. Nothing if that has other steps.
  std::optional<size_t> changesFor(const LaunchPlan& plan) const;
  // Exchanges its plan for one with the same steps, which is quicker than making a new graph.
  void resize(LaunchPlan& plan, std::span<const int64_t> slots);
  const LaunchPlan& plan() const { return plan_; }
  // The argument that the last launch alone uses, if it streams its result there.
  std::optional<size_t> streamedOutput() const { return streamedOutput_; }
  size_t stepCount() const { return stepCount_; }

  // Points the kernels at the inputs, followed by the outputs and the sizes.
  void bind(std::span<void* const> addresses);
  void launch(Stream stream) const;

 private:
  KernelNodeParams nodeParams(const Launch& launch);
  void patch(GraphExec instance, size_t launch);
  void addNode(const Launch& launch);
  void instantiate();

  const Executable& executable_;
  std::vector<std::pair<uint32_t, int64_t>> slots_;  // those that the plan depends on, and their values
  void* sizes_ = nullptr;
  uint32_t* status_;
  LaunchPlan plan_;
  size_t stepCount_;
  std::optional<size_t> streamedOutput_;

  Gpu::Owned<Graph> graph_;
  std::vector<GraphNode> nodes_;
  // Null until the first `bind`, and after one that failed.
  Gpu::Owned<GraphExec> instance_;
  // The launches for which the instance still has other grids or addresses.
  std::vector<bool> isStale_;

  // What the latest `nodeParams` points into.
  std::vector<void*> arguments_;
  std::vector<void*> argumentPointers_;
  TensorMap map_;
};

}  // namespace planish::cuda
