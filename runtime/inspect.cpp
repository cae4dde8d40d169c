#include "planish/inspect.h"

#include "runtime/artifact.h"
#include "runtime/sizes.h"

namespace planish {
namespace {

TargetInfo describe(const format::ExecutableT& executable) {
  TargetInfo target{.name = executable.target, .features = executable.features};
  for (const auto& kernel : executable.kernels)
    target.kernels.push_back({kernel->symbol, kernel->description});
  for (const auto& routine : executable.routines) {
    target.steps += std::ssize(routine->steps);
    for (const auto& step : routine->steps) ++target.kernels[step->kernel].steps;
  }
  for (const auto& module : executable.modules) target.codeBytes += std::ssize(module->code);
  return target;
}

// Each with the device that it is placed on, if any.
std::vector<std::pair<const format::ExecutableT*, std::string>> executablesOf(
    const format::ProgramT& program) {
  std::vector<std::pair<const format::ExecutableT*, std::string>> all;
  all.reserve(program.executables.size() + program.places.size());
  for (const auto& executable : program.executables) all.emplace_back(executable.get(), "");
  for (const auto& place : program.places)
    for (const auto& executable : place->executables) all.emplace_back(executable.get(), place->device);
  return all;
}

}  // namespace

ArtifactInfo inspect(const std::filesystem::path& artifact) {
  const Artifact opened{MappedFile(artifact)};
  ArtifactInfo info{.inputs = opened.inputs(), .outputs = opened.outputs()};
  for (const auto& [executable, place] : executablesOf(opened.program()))
    info.targets.emplace_back(describe(*executable)).name += place.empty() ? "" : " placed on " + place;
  for (const format::Constant& constant : opened.program().constants)
    info.weightBytes += static_cast<int64_t>(constant.bytes());
  return info;
}

std::vector<PlannedMemory> plannedMemory(const std::filesystem::path& artifact,
                                         std::span<const Shape> inputShapes) {
  const Artifact opened{MappedFile(artifact)};
  Sizes sizes(opened);
  sizes.bind(viewsOfShapes(opened.inputs(), inputShapes));
  std::vector<PlannedMemory> plans;
  for (const auto& [executable, place] : executablesOf(opened.program()))
    plans.push_back({sizes.slots()[executable->routines[0]->arena_bytes],
                     sizes.slots()[executable->routines[0]->scratch_bytes]});
  return plans;
}

}  // namespace planish
