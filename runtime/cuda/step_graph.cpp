#include "runtime/cuda/step_graph.h"

#include <algorithm>
#include <utility>

namespace planish::cuda {
namespace {

std::optional<size_t> streamedOutputOf(const format::ExecutableT& executable, const LaunchPlan& plan) {
  if (plan.launches().empty()) return std::nullopt;
  const format::StepT& last = *plan.launches().back().step;
  if (!executable.kernels[last.kernel]->streams_result || last.buffers.empty()) return std::nullopt;
  const auto isResult = [&](const format::Buffer& buffer) {
    return buffer.space() == format::Space::Argument && buffer.index() == last.buffers.back().index();
  };
  int64_t uses = 0;
  for (const Launch& launch : plan.launches()) uses += std::ranges::count_if(launch.step->buffers, isResult);
  return isResult(last.buffers.back()) && uses == 1 ? std::optional<size_t>(last.buffers.back().index())
                                                    : std::nullopt;
}

void encode(TensorMap& map, const format::MappedMatrix& matrix, void* start, uint64_t rows) {
  constexpr uint32_t kTileRowBytes = 128;
  const std::array<uint64_t, 2> sizes{matrix.row_bytes(), rows};
  const uint64_t pitch = matrix.pitch();
  const std::array<uint32_t, 2> tile{kTileRowBytes, matrix.tile_rows()};
  const std::array<uint32_t, 2> strides{1, 1};
  api().tensorMapEncode(&map, MapElement::byte, sizes.size(), start, sizes.data(), &pitch, tile.data(),
                        strides.data(), MapInterleave::none, MapSwizzle::bytes128, MapPromotion::bytes128,
                        MapFill::zeros);
}

}  // namespace

StepGraph::StepGraph(const Executable& executable, const format::RoutineT& routine, LaunchPlan plan,
                     std::span<const int64_t> slots, uint32_t* status, size_t maxSteps)
    : executable_(executable),
      status_(status),
      plan_(std::move(plan)),
      stepCount_(std::min(maxSteps, plan_.launches().size())),
      streamedOutput_(streamedOutputOf(executable.description, plan_)),
      isStale_(plan_.launches().size()) {
  for (const uint32_t slot : slotsOfPlan(routine, slots)) slots_.emplace_back(slot, slots[slot]);
}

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
  for (auto& [slot, value] : slots_) value = slots[slot];
}

bool StepGraph::isFor(std::span<const int64_t> slots) const {
  return std::ranges::all_of(slots_, [&](const auto& own) { return slots[own.first] == own.second; });
}

void StepGraph::bind(std::span<void* const> addresses) {
  if (stepCount_ == 0) return;
  // Held aside, so that an instance left half patched by a failure is dropped.
  Gpu::Owned<GraphExec> instance = std::move(instance_);
  if (std::exchange(sizes_, addresses.back()) != addresses.back()) isStale_.assign(isStale_.size(), true);
  plan_.bind([&](size_t argument) { return addresses[argument]; },
             [&](size_t launch) { isStale_[launch] = true; });
  for (size_t launch = 0; instance && launch < stepCount_; ++launch)
    if (isStale_[launch]) patch(instance.get(), launch);
  isStale_.assign(isStale_.size(), false);
  instance_ = std::move(instance);
  if (!instance_) instantiate();
}

void StepGraph::launch(Stream stream) const {
  if (stepCount_ > 0) api().graphLaunch(instance_.get(), stream);
}

KernelNodeParams StepGraph::nodeParams(const Launch& launch) {
  const std::span<void* const> buffers = plan_.buffers(launch);
  arguments_.assign(buffers.begin(), buffers.end());
  arguments_.push_back(sizes_);
  arguments_.push_back(status_);
  argumentPointers_.clear();
  for (void*& argument : arguments_) argumentPointers_.push_back(static_cast<void*>(&argument));
  if (const auto& matrix = launch.step->matrix) {
    encode(map_, *matrix, buffers[matrix->buffer()], launch.matrixRows);
    argumentPointers_.push_back(&map_);
  }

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
