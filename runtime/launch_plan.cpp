#include "runtime/launch_plan.h"

#include <algorithm>

#include "planish/error.h"

namespace planish {
namespace {

std::array<uint32_t, 3> gridOf(const format::StepT& step, std::span<const int64_t> slots) {
  std::array<uint32_t, 3> grid{1, 1, 1};
  for (size_t axis = 0; axis < step.grid.size(); ++axis) {
    const int64_t extent = slots[step.grid[axis]];
    // The limits are CUDA's. On the CPU only the first axis is used.
    if (extent > (axis == 0 ? INT32_MAX : UINT16_MAX))
      fail(step.label, ": the inputs are too large: it would take ", extent, " tasks along axis ", axis);
    grid[axis] = static_cast<uint32_t>(extent);
  }
  return grid;
}

}  // namespace

bool isSkipped(const format::StepT& step, std::span<const int64_t> slots) {
  return std::ranges::any_of(step.grid, [&](uint32_t slot) { return slots[slot] <= 0; });
}

std::set<uint32_t> slotsOfPlan(const format::RoutineT& routine, std::span<const int64_t> slots) {
  std::set<uint32_t> read;
  for (const auto& step : routine.steps) {
    read.insert(step->grid.begin(), step->grid.end());
    if (isSkipped(*step, slots)) continue;
    if (step->matrix) read.insert(step->matrix->rows());
    for (const format::Buffer& buffer : step->buffers)
      if (buffer.space() == format::Space::Arena) read.insert(buffer.index());
  }
  return read;
}

std::set<uint32_t> usedConstants(const format::ExecutableT& executable) {
  std::set<uint32_t> used;
  for (const auto& routine : executable.routines)
    for (const auto& step : routine->steps)
      for (const format::Buffer& buffer : step->buffers)
        if (buffer.space() == format::Space::Constant) used.insert(buffer.index());
  return used;
}

void LaunchPlan::build(const format::ProgramT& program, const format::RoutineT& routine,
                       std::span<const int64_t> slots, const std::byte* weights, std::byte* arena) {
  const auto constantAt = [&](uint32_t index) {
    return const_cast<std::byte*>(weights) + program.constants[index].offset();
  };
  build(routine, slots, constantAt, arena);
}

void LaunchPlan::build(const format::RoutineT& routine, std::span<const int64_t> slots,
                       const std::function<void*(uint32_t)>& constantAt, std::byte* arena) {
  launches_.clear();
  buffers_.clear();
  uses_.clear();
  for (const auto& step : routine.steps) {
    if (isSkipped(*step, slots)) continue;
    const Launch launch{step.get(), gridOf(*step, slots), buffers_.size(),
                        step->matrix ? slots[step->matrix->rows()] : 0};
    for (const format::Buffer& buffer : step->buffers) {
      if (buffer.space() == format::Space::Constant) {
        buffers_.push_back(constantAt(buffer.index()));
      } else if (buffer.space() == format::Space::Arena) {
        buffers_.push_back(arena + slots[buffer.index()]);
      } else {
        uses_.push_back({launches_.size(), buffers_.size(), buffer.index()});
        buffers_.push_back(nullptr);
      }
    }
    launches_.push_back(launch);
  }
}

bool LaunchPlan::differs(const LaunchPlan& other, size_t launch) const {
  const Launch& own = launches_[launch];
  for (size_t index = 0; index < own.step->buffers.size(); ++index)
    if (own.step->buffers[index].space() != format::Space::Argument &&
        buffers_[own.firstBuffer + index] != other.buffers_[own.firstBuffer + index])
      return true;
  return own.grid != other.launches_[launch].grid || own.matrixRows != other.launches_[launch].matrixRows;
}

void LaunchPlan::bindLike(const LaunchPlan& other) {
  for (const ArgumentUse& use : uses_) buffers_[use.buffer] = other.buffers_[use.buffer];
}

}  // namespace planish
