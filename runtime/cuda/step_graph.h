// An executable's steps for one set of input shapes, as a CUDA graph.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "runtime/cuda/executable.h"
#include "runtime/launch_plan.h"

namespace planish::cuda {

// Every method needs the device's Scope.
class StepGraph {
 public:
  // Takes only the first `maxSteps` of the steps that are not skipped.
  StepGraph(const Executable& executable, const format::RoutineT& routine, std::span<const int64_t> slots,
            std::byte* arena, uint32_t* status, size_t maxSteps = SIZE_MAX);

  bool isFor(std::span<const int64_t> slots) const;
  // Whether the same steps run at these sizes, so that `resize` can follow, which is quicker than a new
  // graph.
  bool hasStepsFor(std::span<const int64_t> slots) const;
  void resize(std::span<const int64_t> slots);
  size_t stepCount() const { return stepCount_; }

  // Points the kernels at the inputs, followed by the outputs.
  void bind(std::span<void* const> addresses);
  void launch(Stream stream) const;

 private:
  KernelNodeParams nodeParams(const Launch& launch);
  void patch(GraphExec instance, size_t launch);
  void addNode(const Launch& launch);
  void instantiate();

  const Executable& executable_;
  const format::RoutineT& routine_;
  std::byte* arena_;
  std::vector<int64_t> symbols_;
  std::shared_ptr<void> deviceSymbols_;
  uint32_t* status_;
  LaunchPlan plan_;
  size_t stepCount_;

  Gpu::Owned<Graph> graph_;
  std::vector<GraphNode> nodes_;
  // Null until the first `bind`, and after one that failed.
  Gpu::Owned<GraphExec> instance_;
  // Whether the instance still has the grids and addresses of other sizes.
  bool isStale_ = false;

  // What the latest `nodeParams` points into.
  std::vector<void*> arguments_;
  std::vector<void*> argumentPointers_;
};

}  // namespace planish::cuda
