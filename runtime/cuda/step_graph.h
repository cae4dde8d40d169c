// An executable's steps for one set of input shapes, as a CUDA graph.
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
  StepGraph(const Executable& executable, LaunchPlan plan, std::span<const int64_t> slots, uint32_t* status,
            size_t maxSteps = SIZE_MAX);

  bool isFor(std::span<const int64_t> slots) const;
  // How many of its launches differ in `plan`, whatever its arguments are. Nothing if that has other steps.
  std::optional<size_t> changesFor(const LaunchPlan& plan) const;
  // Exchanges its plan for one with the same steps, which is quicker than making a new graph.
  void resize(LaunchPlan& plan, std::span<const int64_t> slots);
  const LaunchPlan& plan() const { return plan_; }
  size_t stepCount() const { return stepCount_; }

  // Points the kernels at the inputs, followed by the outputs.
  void bind(std::span<void* const> addresses);
  void launch(Stream stream);

 private:
  KernelNodeParams nodeParams(const Launch& launch);
  void patch(GraphExec instance, size_t launch);
  void addNode(const Launch& launch);
  void instantiate();

  const Executable& executable_;
  std::vector<int64_t> symbols_;
  std::shared_ptr<void> deviceSymbols_;
  bool areSymbolsSent_ = false;
  uint32_t* status_;
  LaunchPlan plan_;
  size_t stepCount_;

  Gpu::Owned<Graph> graph_;
  std::vector<GraphNode> nodes_;
  // Null until the first `bind`, and after one that failed.
  Gpu::Owned<GraphExec> instance_;
  // The launches for which the instance still has other grids or addresses.
  std::vector<bool> isStale_;

  // What the latest `nodeParams` points into.
  std::vector<void*> arguments_;
  std::vector<void*> argumentPointers_;
};

}  // namespace planish::cuda
