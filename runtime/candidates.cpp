#include "runtime/candidates.h"

#include <algorithm>
#include <map>

#include "planish/text.h"

namespace planish {
namespace {

bool isAutomatic(const LoadOptions& options) {
  return options.device && options.device->kind == DeviceKind::automatic;
}

Candidate lookUp(Device device) {
  if (const std::optional<std::string> reason = whyAbsent(device)) return {{.device = device}, *reason};
  return {describe(device)};
}

Candidates inDefaultOrder() {
  Candidates all;
  for (DeviceInfo& info : devices()) {
    const bool isEmulated = info.type == DeviceType::software;
    all.push_back({std::move(info), isEmulated ? "it is emulated on the CPU" : ""});
  }
  orderBy(all, [](const DeviceInfo& info) { return static_cast<int>(info.type); });
  return all;
}

}  // namespace

void orderBy(Candidates& candidates, const std::function<double(const DeviceInfo&)>& rank) {
  std::multimap<double, Candidate> ranked;
  for (const Candidate& candidate : candidates) ranked.emplace(rank(candidate.info), candidate);
  std::ranges::transform(ranked, candidates.begin(), [](const auto& entry) { return entry.second; });
}

bool leavesChoice(const LoadOptions& options) {
  return isAutomatic(options) || (options.device && options.selection.allowFallback);
}

bool choosesByTime(const LoadOptions& options) {
  const Preset preset = options.selection.preset;
  return isAutomatic(options) && (preset == Preset::fastest || preset == Preset::lowPower);
}

Candidates candidatesFor(const LoadOptions& options) {
  const SelectionOptions& selection = options.selection;
  Candidates all = selection.order.empty() ? inDefaultOrder() : Candidates();
  std::ranges::transform(selection.order, std::back_inserter(all), lookUp);
  if (selection.preset == Preset::preferGpu)
    orderBy(all, [](const DeviceInfo& info) { return info.type == DeviceType::cpu; });
  for (Candidate& candidate : all)
    if (selection.preset == Preset::lowPower && candidate.info.type == DeviceType::discrete)
      candidate.whyNot = "the preset leaves out discrete GPUs";
  if (options.device && !isAutomatic(options)) all.insert(all.begin(), lookUp(*options.device));

  Candidates distinct;
  for (Candidate& candidate : all)
    if (std::ranges::none_of(distinct,
                             [&](const Candidate& one) { return one.info.device == candidate.info.device; }))
      distinct.push_back(std::move(candidate));
  return distinct;
}

void failWithoutCandidate(const Candidates& candidates) {
  // What is wrong with a model is wrong on every device.
  if (std::ranges::all_of(candidates,
                          [&](const Candidate& one) { return one.whyNot == candidates[0].whyNot; }) &&
      candidates.size() > 1)
    fail(candidates[0].whyNot);
  std::string reasons;
  for (const Candidate& candidate : candidates)
    reasons += toText("\n  ", candidate.info.device, ": ", candidate.whyNot);
  fail("no device can run the program:", reasons);
}

std::string familyOf(const std::string& target) { return target.substr(0, target.find_first_of(":+-")); }

std::optional<std::string> whyUnfit(const Artifact& artifact, const DeviceInfo& info) {
  for (const auto* specs : {&artifact.inputs(), &artifact.outputs()})
    for (const TensorSpec& spec : *specs)
      if (std::ranges::find(info.dtypes, spec.dtype) == info.dtypes.end())
        return toText("it lacks ", spec.dtype, ", the type of '", spec.name, "'");
  const std::string family = familyOf(info.target);
  const auto interfaceOf = [](const std::string& name) { return name == "metal" ? "vulkan" : name; };
  if (std::ranges::none_of(artifact.program().executables, [&](const auto& executable) {
        return interfaceOf(familyOf(executable->target)) == interfaceOf(family);
      }))
    return toText("the program has no code for ", family);
  return std::nullopt;
}

}  // namespace planish
