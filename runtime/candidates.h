// Which devices a program may run on, and why the others are out.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "runtime/artifact.h"
#include "runtime/backends.h"

namespace planish {

struct Candidate {
  DeviceInfo info;
  // Empty while it is in the running.
  std::string whyNot;
};
using Candidates = std::vector<Candidate>;

// Equals keep their order.
void orderBy(Candidates& candidates, const std::function<double(const DeviceInfo&)>& rank);

// Whether the options let planish choose among devices: they say "auto", or allow a fallback.
bool leavesChoice(const LoadOptions& options);
// Whether the choice is then by time, rather than the first that works.
bool choosesByTime(const LoadOptions& options);
// For options that leave a choice, in order of preference.
Candidates candidatesFor(const LoadOptions& options);
[[noreturn]] void failWithoutCandidate(const Candidates& candidates);

// "cuda" for "cuda:sm_90".
std::string familyOf(const std::string& target);
// What shows, without opening the device's driver, that it cannot run the artifact.
std::optional<std::string> whyUnfit(const Artifact& artifact, const DeviceInfo& info);

}  // namespace planish
