#include "runtime/cuda/step_graph.h"

#include <algorithm>
#include <utility>

namespace planish::cuda {

StepGraph::StepGraph(const Executable& executable, LaunchPlan plan, std::span<const int64_t> slots,
                     uint32_t* status, size_t maxSteps)
    : executable_(executable),
      symbols_(slots.begin(), slots.begin() + executable.program.symbol_count),
      deviceSymbols_(executable.gpu.allocate(std::span(symbols_).size_bytes())),
      status_(status),
      plan_(std::move(plan)),
      stepCount_(std::min(maxSteps, plan_.launches().size())),
      isStale_(plan_.launches().size()) {}

std::optional<size_t> StepGraph::changesFor(const LaunchPlan& plan) const {
  if (!std::ranges::equal(plan.launches(), plan_.launches(), {}, &Launch::step, &Launch::step))
    return std::nullopt;
  size_t changes = 0;
  for (size_t launch = 0; launch < stepCount_; ++launch) changes += plan.differs(plan_, launch) ? 1 : 0;
  return changes;
}

void StepGraph::resize(LaunchPlan& plan, std::span<const int64_t> slots) {
  for (size_t launch = 0; launch < stepCount_; ++launch)
    if (plan.differs(plan_, launch)) isStale_[launch] = true;
  plan.bindLike(plan_);
  std::swap(plan, plan_);
  std::ranges::copy(slots.first(symbols_.size()), symbols_.begin());
  areSymbolsSent_ = false;
}

bool StepGraph::isFor(std::span<const int64_t> slots) const {
  return std::ranges::equal(symbols_, slots.first(symbols_.size()));
}

void StepGraph::bind(std::span<void* const> addresses) {
  if (stepCount_ == 0) return;
  // Held aside, so that an instance left half patched by a failure is dropped.
  Gpu::Owned<GraphExec> instance = std::move(instance_);
  plan_.bind([&](size_t argument) { return addresses[argument]; },
             [&](size_t launch) { isStale_[launch] = true; });
  for (size_t launch = 0; instance && launch < stepCount_; ++launch)
    if (isStale_[launch]) patch(instance.get(), launch);
  isStale_.assign(isStale_.size(), false);
  instance_ = std::move(instance);
  if (!instance_) instantiate();
}

void StepGraph::launch(Stream stream) {
  if (!areSymbolsSent_ && !symbols_.empty())
    api().memcpyAsync(deviceSymbols_.get(), symbols_.data(), std::span(symbols_).size_bytes(), stream);
  areSymbolsSent_ = true;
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
