#include "runtime/cuda/step_graph.h"

#include <algorithm>
#include <utility>

namespace planish::cuda {

StepGraph::StepGraph(const Executable& executable, const format::RoutineT& routine,
                     std::span<const int64_t> slots, std::byte* arena, uint32_t* status, size_t maxSteps)
    : executable_(executable),
      routine_(routine),
      arena_(arena),
      deviceSymbols_(executable.gpu.allocate(executable.program.symbol_count * sizeof(int64_t))),
      status_(status) {
  resize(slots);
  stepCount_ = std::min(maxSteps, plan_.launches().size());
}

bool StepGraph::hasStepsFor(std::span<const int64_t> slots) const {
  auto launch = plan_.launches().begin();
  for (const auto& step : routine_.steps) {
    const bool runs = launch != plan_.launches().end() && launch->step == step.get();
    if (runs == isSkipped(*step, slots)) return false;
    if (runs) ++launch;
  }
  return true;
}

void StepGraph::resize(std::span<const int64_t> slots) {
  // Until all is done, the graph is for no sizes at all.
  symbols_.assign(executable_.program.symbol_count, -1);
  isStale_ = true;
  plan_.build(executable_.program, routine_, slots, static_cast<std::byte*>(executable_.weights.get()),
              arena_);
  if (!symbols_.empty())
    executable_.gpu.copy(deviceSymbols_.get(), slots.data(), std::span(symbols_).size_bytes());
  std::ranges::copy(slots.first(symbols_.size()), symbols_.begin());
}

bool StepGraph::isFor(std::span<const int64_t> slots) const {
  return std::ranges::equal(symbols_, slots.first(symbols_.size()));
}

void StepGraph::bind(std::span<void* const> addresses) {
  if (stepCount_ == 0) return;
  // Held aside, so that an instance left half patched by a failure is dropped.
  Gpu::Owned<GraphExec> instance = std::move(instance_);
  plan_.bind([&](size_t argument) { return addresses[argument]; },
             [&](size_t launch) {
               if (instance && !isStale_ && launch < stepCount_) patch(instance.get(), launch);
             });
  for (size_t launch = 0; instance && isStale_ && launch < stepCount_; ++launch)
    patch(instance.get(), launch);
  isStale_ = false;
  instance_ = std::move(instance);
  if (!instance_) instantiate();
}

void StepGraph::launch(Stream stream) const {
  if (stepCount_ > 0) api().graphLaunch(instance_.get(), stream);
}

KernelNodeParams StepGraph::nodeParams(const Launch& launch) {
  const std::span<void* const> buffers = plan_.buffers(launch);
  arguments_.assign(buffers.begin(), buffers.end());
  arguments_.push_back(deviceSymbols_.get());
  arguments_.push_back(status_);
  argumentPointers_.clear();
  for (void*& argument : arguments_) argumentPointers_.push_back(static_cast<void*>(&argument));

  const format::KernelT& kernel = *executable_.description.kernels[launch.step->kernel];
  return {.function = executable_.functions[launch.step->kernel],
          .grid = launch.grid,
          .block = {kernel.threads, 1, 1},
          .sharedBytes = kernel.shared_bytes,
          .arguments = argumentPointers_.data()};
}

void StepGraph::patch(GraphExec instance, size_t launch) {
  const KernelNodeParams params = nodeParams(plan_.launches()[launch]);
  api().graphExecKernelNodeSetParams(instance, nodes_[launch], &params);
}

void StepGraph::addNode(const Launch& launch) try {
  const format::KernelT& kernel = *executable_.description.kernels[launch.step->kernel];
  const GraphNode* previous = nodes_.empty() ? nullptr : &nodes_.back();
  const bool early = previous != nullptr && kernel.launches_early && api().graphAddEdges.exists();
  const bool waits = previous != nullptr && !early;

  const KernelNodeParams params = nodeParams(launch);
  GraphNode node = nullptr;
  api().graphAddKernelNode(&node, graph_.get(), waits ? previous : nullptr, waits ? 1 : 0, &params);
  if (early) api().graphAddEdges(graph_.get(), previous, &node, &kProgrammaticEdge, 1);
  if (kernel.cluster > 1) {
    const LaunchAttributeValue cluster{{kernel.cluster, 1, 1}};
    api().graphKernelNodeSetAttribute(node, LaunchAttribute::clusterDimension, &cluster);
  }
  nodes_.push_back(node);
} catch (const Error& error) {
  fail(launch.step->label, ": ", error.what());
}

void StepGraph::instantiate() {
  const Gpu& gpu = executable_.gpu;
  graph_ = gpu.make(api().graphDestroy, api().graphCreate, 0U);
  nodes_.clear();
  for (const Launch& launch : std::span(plan_.launches()).first(stepCount_)) addNode(launch);
  instance_ = gpu.make(api().graphExecDestroy, api().graphInstantiate, graph_.get(), 0ULL);
}

}  // namespace planish::cuda
