#include "runtime/site.h"

#include "runtime/launch_plan.h"
#include "runtime/log.h"

namespace planish {

const format::ExecutableT& chooseExecutable(const Artifact& artifact, const Executables& among,
                                            Device device) {
  const Driver& driver = driverFor(device);
  std::string reasons;
  for (const auto& executable : among) {
    const std::optional<std::string> reason = driver.whyCannotRun(*executable);
    if (!reason) return *executable;
    reasons += toText("Its target '", executable->target, "' ", *reason, ". ");
  }
  fail("cannot run '", artifact.file().name(), "' on ", device.name(), ". ", reasons,
       "Choose another device, or compile the model for this one");
}

Site::Site(const Artifact& artifact, const Executables& among, Device device, const LoadOptions& options)
    : device(device), executable(chooseExecutable(artifact, among, device)), weights(device) {
  log(LogLevel::info, "loading target ", executable.target, " on ", device);
  for (const uint32_t index : usedConstants(executable))
    weightBytes += static_cast<int64_t>(artifact.program().constants[index].bytes());
  weights.growTo(weightBytes, [&] { loaded = driverFor(device).load(artifact, executable, options); });
}

std::vector<Site> loadSites(const Artifact& artifact, Device home, const LoadOptions& options) {
  std::vector<Site> sites;
  sites.emplace_back(artifact, artifact.program().executables, home, options);
  for (const auto& place : artifact.program().places)
    sites.emplace_back(artifact, place->executables, Device::parse(place->device), options);
  return sites;
}

}  // namespace planish
