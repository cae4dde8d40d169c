#include "runtime/selector.h"

#include <algorithm>
#include <cmath>
#include <iomanip>

#include "runtime/executor.h"

namespace planish {
namespace {

// A device that seems slower gets a run once the others have spent this many times its cost.
constexpr double kTrialShare = 100;
// An estimate may be this far out, so a device that has never run gets a trial only within it.
constexpr double kEstimateDoubt = 4;

bool isRunning(const Candidate& candidate) { return candidate.whyNot.empty(); }

// A state stays on one device, and each step of a decoder reads all of the weights.
void orderForState(Candidates& candidates, const Artifact& artifact) {
  Work work{.bytes = static_cast<double>(artifact.weights().size())};
  for (const auto& routine : artifact.program().executables.front()->routines)
    work.steps += static_cast<double>(routine->steps.size());
  orderBy(candidates, [&](const DeviceInfo& info) { return estimateSeconds(work, info); });
}

std::string reasonForAll(const Candidates& candidates, const Candidate& chosen, const LoadOptions& options) {
  if (chosen.info.device == options.device) return "it was asked for";
  if (candidates.front().info.device == options.device)
    return toText("it is the fallback for ", candidates.front().info.device, ": ", candidates.front().whyNot);
  if (!choosesByTime(options)) return "it is the first in order that can run the program";
  return std::ranges::count_if(candidates, isRunning) == 1
             ? "no other device can run the program"
             : "it has the least estimated time, and a state stays on one device";
}

}  // namespace

Selector::Selector(Program::Impl& home, const Candidates& candidates, LoadOptions options)
    : home_(home), options_(std::move(options)) {
  for (const Candidate& candidate : candidates) contenders_.push_back({candidate});
  first_ = latest_ = &*std::ranges::find_if(contenders_, &Contender::isRunning);
  first_->program = &home;
}

Selector::Turn Selector::choose(const Work& work, Device place) {
  // Each doubling of the time is a class. Runs whose tensors are on a device pay for no transfers.
  const int sizeClass =
      2 * std::ilogb(estimateSeconds(work, first_->candidate.info)) + (place.isHost() ? 0 : 1);
  const std::scoped_lock lock(mutex_);
  for (Contender& contender : contenders_) {
    if (!contender.isRunning()) continue;
    contender.estimate = estimateSeconds(work, contender.candidate.info);
    contender.prediction = contender.tracks[sizeClass].predict(contender.estimate);
  }
  while (true) {
    const auto [chosen, reason] = pick(sizeClass, place);
    if (chosen->program == nullptr) loadOrDrop(*chosen);
    if (chosen->program == nullptr) continue;
    latest_ = chosen;
    reason_ = reason;
    return {*chosen->program, static_cast<size_t>(chosen - contenders_.data()), sizeClass, chosen->estimate};
  }
}

std::pair<Selector::Contender*, Selector::Reason> Selector::pick(int sizeClass, Device place) {
  Contender* best = first_;
  for (Contender& contender : contenders_) {
    if (!contender.isRunning()) continue;
    if (!place.isHost() && contender.candidate.info.device == place)
      return {&contender, Reason::holdsTensors};
    if (contender.prediction < best->prediction) best = &contender;
  }
  if (best->tracks[sizeClass].isSettling()) return {best, Reason::leastTime};
  for (Contender& contender : contenders_) {
    if (!contender.isRunning() || &contender == best) continue;
    const Track& track = contender.tracks[sizeClass];
    const bool mayWin = track.isSettled() || contender.prediction < kEstimateDoubt * best->prediction;
    if (track.isSettling() || (mayWin && track.secondsPassedOver > kTrialShare * contender.prediction))
      return {&contender, Reason::trial};
  }
  return {best, Reason::leastTime};
}

void Selector::loadOrDrop(Contender& contender) {
  try {
    contender.owned =
        std::make_shared<Program::Impl>(home_.sharedArtifact, contender.candidate.info.device, options_);
    contender.program = contender.owned.get();
  } catch (const Error& error) {
    contender.candidate.whyNot = error.what();
  }
}

void Selector::record(const Turn& turn, double seconds) {
  const std::scoped_lock lock(mutex_);
  Contender& ran = contenders_[turn.contender];
  if (ran.tracks[turn.sizeClass].isSettled())
    for (Contender& contender : contenders_) contender.tracks[turn.sizeClass].secondsPassedOver += seconds;
  ran.tracks[turn.sizeClass].record(turn.estimate, seconds);
  ++ran.runs;
  ran.seconds += seconds;
}

const Program::Impl& Selector::latest() const {
  const std::scoped_lock lock(mutex_);
  return *latest_->program;
}

Selection Selector::report() const {
  const std::scoped_lock lock(mutex_);
  Selection selection{latest_->candidate.info.device};
  std::string times;
  for (const Contender& contender : contenders_) {
    const Device device = contender.candidate.info.device;
    selection.devices.push_back({device, contender.candidate.whyNot, contender.runs, contender.seconds,
                                 contender.estimate, contender.prediction});
    if (contender.isRunning())
      times += toText(times.empty() ? "" : ", ", device, " ", std::fixed, std::setprecision(1),
                      contender.prediction * 1e6, " us",
                      contender.prediction == contender.estimate ? " (estimated)" : " (tracked)");
  }
  switch (reason_) {
    case Reason::noRunYet: selection.reason = "it is the first in order, and nothing has run yet"; break;
    case Reason::holdsTensors: selection.reason = "the tensors are on it"; break;
    case Reason::leastTime: selection.reason = "it takes the least time: " + times; break;
    case Reason::trial: selection.reason = "it is being timed: " + times; break;
  }
  return selection;
}

std::optional<Program> openOnFirstOf(Candidates& candidates, const std::shared_ptr<const Artifact>& artifact,
                                     const LoadOptions& options) {
  for (Candidate& candidate : candidates)
    if (isRunning(candidate)) candidate.whyNot = whyUnfit(*artifact, candidate.info).value_or("");
  const bool hasState = !artifact->program().states.empty();
  if (choosesByTime(options) && hasState) orderForState(candidates, *artifact);

  for (Candidate& candidate : candidates) {
    if (!isRunning(candidate)) continue;
    std::shared_ptr<Program::Impl> home;
    try {
      home = std::make_shared<Program::Impl>(artifact, candidate.info.device, options);
    } catch (const Error& error) {
      candidate.whyNot = error.what();
      continue;
    }
    if (choosesByTime(options) && !hasState && std::ranges::count_if(candidates, isRunning) > 1)
      home->selector = std::make_unique<Selector>(*home, candidates, options);
    home->selection = {candidate.info.device, reasonForAll(candidates, candidate, options)};
    for (const Candidate& one : candidates) home->selection.devices.push_back({one.info.device, one.whyNot});
    return Program(std::move(home));
  }
  return std::nullopt;
}

}  // namespace planish
