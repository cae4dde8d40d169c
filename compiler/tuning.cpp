// Kernels overlap and share caches, so each is timed within the whole program. In round r, all of them take
// the schedule that their cost model ranks r-th.
#include "compiler/tuning.h"

#include <algorithm>
#include <cstring>

#include "runtime/executor.h"
#include "runtime/log.h"

namespace planish {
namespace {

constexpr int kRounds = 12;

class Trial {
 public:
  Trial(const Source& source, CompileOptions options, Device device, const PipelineMode& mode)
      : program_(load(compiled(source, std::move(options), mode), {.device = device})) {
    for (const TensorSpec& input : program_.inputs()) {
      if (std::ranges::count(input.shape, -1) > 0)
        fail("tuning needs fixed sizes, so give input '", input.name, "' a shape");
      const Tensor& zeros = feeds_[input.name] = Tensor(input.dtype, input.shape);
      std::memset(zeros.data(), 0, zeros.bytes());
    }
  }

  double seconds() const { return program_.time(feeds_); }
  std::vector<StepProfile> profile() const { return program_.profile(feeds_, 7); }

 private:
  static std::shared_ptr<const Artifact> compiled(const Source& source, CompileOptions options,
                                                  const PipelineMode& mode) {
    options.dumpDirectory.clear();
    return writtenInMemory(source.name,
                           [&](ArtifactWriter& writer) { source.compile(options, writer, mode); });
  }

  Program program_;
  Feeds feeds_;
};

Device deviceToTuneOn(const std::vector<std::string>& targets) {
  if (targets.size() != 1) fail("tuning needs one target, not ", targets.size());
  const Device device = Device::parse(familyOf(targets[0]));
  if (device.isHost()) fail("only a GPU's kernels can be tuned, and the target is '", targets[0], "'");
  for (const DeviceInfo& info : devicesOf(device.kind))
    if (info.target == targets[0]) return info.device;
  return describe(device).device;
}

PipelineMode tune(const Source& source, const CompileOptions& options) {
  const Device device = deviceToTuneOn(options.targets);
  struct Timing {
    double seconds = 0;
    std::string description;
  };
  std::map<std::string, Timing> fastest;
  std::map<std::string, int> ranks;
  for (int round = 0; round < kRounds; ++round) {
    std::map<std::string, Timing> timings;
    for (const StepProfile& step :
         Trial(source, options, device, {.scheduleRank = [=](const std::string&) { return round; }})
             .profile()) {
      Timing& timing = timings[step.kernel.substr(0, step.kernel.find('_'))];
      timing = {timing.seconds + step.seconds, step.description};
    }
    for (const auto& [kernel, timing] : timings) {
      if (round > 0 && timing.description == fastest[kernel].description) continue;
      log(LogLevel::debug, "tuning ", kernel, ": ", timing.seconds * 1e6, " us for ", timing.description);
      if (round > 0 && timing.seconds >= fastest[kernel].seconds) continue;
      fastest[kernel] = timing;
      ranks[kernel] = round;
    }
  }
  const PipelineMode tuned{.scheduleRank = [ranks](const std::string& kernel) {
    return ranks.contains(kernel) ? ranks.at(kernel) : 0;
  }};
  // Winners among other neighbours may still lose together.
  const double before = Trial(source, options, device, {}).seconds();
  const double after = Trial(source, options, device, tuned).seconds();
  log(LogLevel::info, "a run takes ", before * 1e3, " ms untuned and ", after * 1e3, " ms tuned");
  return after < before ? tuned : PipelineMode();
}

}  // namespace

void compileSource(const Source& source, const CompileOptions& options, ArtifactWriter& writer) {
  source.compile(options, writer, options.tune ? tune(source, options) : PipelineMode());
}

}  // namespace planish
