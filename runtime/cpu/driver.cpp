#include "runtime/cpu/driver.h"

#include <cstdlib>
#include <cstring>

#include "planish/text.h"
#include "runtime/artifact_layout.h"
#include "runtime/cpu/crew.h"
#include "runtime/cpu/guards.h"
#include "runtime/cpu/host.h"
#include "runtime/launch_plan.h"
#include "runtime/timing.h"

namespace planish {
namespace {

struct CpuExecutable final : LoadedExecutable {
  CpuExecutable(const Artifact& artifact, const format::ExecutableT& executable, Crew::Size crew)
      : artifact(artifact), executable(executable), crew(crew) {
    for (const auto& module : executable.modules)
      modules.emplace_back(std::as_bytes(std::span(module->code)));
    for (const auto& kernel : executable.kernels)
      kernels.push_back(reinterpret_cast<CpuKernel>(modules[kernel->module_].symbol(kernel->symbol)));
  }

  std::vector<std::unique_ptr<Runner>> makeRunners() const override { return runnersOf(crew); }
  std::vector<std::unique_ptr<Runner>> makeRunnersWith(size_t count) const override {
    return runnersOf({count, false});
  }
  std::vector<std::unique_ptr<Runner>> runnersOf(Crew::Size size) const;
  size_t scratchCopies() const override { return crew.threads; }

  const Artifact& artifact;
  const format::ExecutableT& executable;
  Crew::Size crew;
  std::vector<LoadedCode> modules;
  std::vector<CpuKernel> kernels;
};

class CpuRunner final : public Runner {
 public:
  CpuRunner(const CpuExecutable& code, const format::RoutineT& routine, Crew::Size size)
      : code_(code), routine_(routine), size_(size) {}

  void resize(std::span<const int64_t> slots) override {
    slots_ = slots;
    // The arena and each thread's scratch share one allocation, and so their huge pages.
    const size_t arenaBytes = alignedBufferBytes(slots[routine_.arena_bytes]);
    scratchStride_ = alignedBufferBytes(slots[routine_.scratch_bytes]) + kBufferAlignment;
    size_t bytes = 0;
    if (__builtin_mul_overflow(scratchStride_, size_.threads, &bytes) ||
        __builtin_add_overflow(bytes, arenaBytes, &bytes))
      fail("the inputs are too large, so that the working memory's size overflows");
    if (bytes > memory_.bytes().size()) {
      memory_ = {};
      memory_ = Pages(bytes);
    }
    scratch_ = memory_.bytes().data() + arenaBytes;
    plan_.build(code_.artifact.program(), routine_, slots, code_.artifact.weights().data(),
                memory_.bytes().data());
    sharedTasks_ = 0;
    for (const Launch& launch : plan_.launches()) sharedTasks_ += launch.grid[0] > 1 ? launch.grid[0] : 0;
  }

  uint32_t run(const Arguments& arguments) override {
    // An empty tensor may have no address, yet a kernel that clamps a bad index into it reads one element.
    plan_.bind(
        [&](size_t index) { return arguments[index].data != nullptr ? arguments[index].data : scratch_; },
        [](size_t) {});
    status_ = 0;
    if (isGuarded_) std::ranges::fill(memory_.bytes(), ~std::byte{});
    std::optional<Crew::Shift> shift = startShift();
    for (const Launch& launch : plan_.launches()) execute(launch, arguments, shift);
    return status_;
  }

  double timeRun(const Arguments& arguments, int runs) override {
    std::vector<double> samples(runs);
    for (double& sample : samples) sample = secondsTaken([&] { run(arguments); });
    return median(samples);
  }

  std::vector<double> timeSteps(const Arguments& arguments, int runs) override {
    const std::vector<Launch>& launches = plan_.launches();
    std::optional<Crew::Shift> shift = startShift();
    return medianOfEachStep(launches.size(), runs,
                            [&](size_t index) { execute(launches[index], arguments, shift); });
  }

 private:
  // None if the caller does all the work anyway.
  std::optional<Crew::Shift> startShift() {
    // About a millisecond of work, beside which waking a thread that waits costs little.
    constexpr uint64_t kTasksOfLongRun = 128;
    if (sharedTasks_ == 0 || (size_.threads == 1 && !size_.isShared)) return std::nullopt;
    Crew::find(size_, crew_);
    return std::optional<Crew::Shift>(std::in_place, *crew_, sharedTasks_ >= kTasksOfLongRun);
  }

  void execute(const Launch& launch, const Arguments& arguments, std::optional<Crew::Shift>& shift) {
    const Job job{.kernel = code_.kernels[launch.step->kernel],
                  .buffers = plan_.buffers(launch).data(),
                  .sizes = slots_.data(),
                  .status = &status_,
                  .scratch = scratch_,
                  .scratchStride = scratchStride_};
    if (isGuarded_)
      return runGuarded({code_.artifact.program(), routine_, *launch.step, slots_, arguments}, job,
                        launch.grid[0]);
    shift ? shift->run(job, launch.grid[0]) : job.run(0, launch.grid[0], 0);
  }

  const CpuExecutable& code_;
  const format::RoutineT& routine_;
  Crew::Size size_;
  std::shared_ptr<Crew> crew_;
  uint64_t sharedTasks_ = 0;
  std::span<const int64_t> slots_;
  Pages memory_;
  std::byte* scratch_ = nullptr;
  size_t scratchStride_ = 0;
  LaunchPlan plan_;
  uint32_t status_ = 0;
  bool isGuarded_ = guardsPages();
};

std::vector<std::unique_ptr<Runner>> CpuExecutable::runnersOf(Crew::Size size) const {
  std::vector<std::unique_ptr<Runner>> runners(executable.routines.size());
  for (size_t block = 0; block < runners.size(); ++block)
    runners[block] = std::make_unique<CpuRunner>(*this, *executable.routines[block], size);
  return runners;
}

class CpuDriver final : public Driver {
 public:
  std::shared_ptr<void> allocate(size_t bytes) override {
    // From this size on, malloc maps new memory each time, and huge pages are far quicker to touch.
    if (constexpr size_t kAlwaysMapped = size_t{32} << 20; bytes >= kAlwaysMapped) {
      const auto pages = std::make_shared<Pages>(bytes);
      return {pages, pages->bytes().data()};
    }
    // Aligning by hand keeps malloc's fast path, which the aligned allocators miss.
    size_t room = bytes + kBufferAlignment;
    void* start = std::malloc(room);
    if (start == nullptr) fail("out of memory: cannot allocate ", bytes, " bytes");
    void* aligned = start;
    std::align(kBufferAlignment, bytes, aligned, room);
    return {aligned, [start](void*) { std::free(start); }};
  }

  void copy(void* destination, const void* source, size_t bytes) override {
    std::memcpy(destination, source, bytes);
  }

  std::optional<int64_t> freeBytes() const override { return hostMemory().freeBytes; }

  std::optional<std::string> whyCannotRun(const format::ExecutableT& executable) const override {
    if (executable.device != format::DeviceKind::Cpu) return "is not for a CPU";
    const HostCpu host = hostCpu();
    std::vector<std::string> missing = executable.features;
    std::erase_if(missing, [&](const std::string& feature) { return host.has(feature); });
    if (missing.empty()) return std::nullopt;
    return toText("needs ", joined(missing), ", which this processor lacks");
  }

  std::unique_ptr<LoadedExecutable> load(const Artifact& artifact, const format::ExecutableT& executable,
                                         const LoadOptions& options) override {
    const bool isDefault = options.threads <= 0;
    const size_t threads = isDefault ? defaultThreadCount() : options.threads;
    return std::make_unique<CpuExecutable>(artifact, executable, Crew::Size{threads, isDefault});
  }
};

}  // namespace

std::vector<DeviceInfo> listCpus() {
  const HostCpu host = hostCpu();
  const int64_t memory = hostMemory().totalBytes;
  return {{.model = host.name,
           .version = systemVersion(),
           .target = "cpu",
           .features = host.features,
           .processors = defaultThreadCount(),
           .threads = defaultThreadCount(),
           .totalBytes = memory,
           .maxTensorBytes = memory,
           .dtypes = allDTypes(),
           .simd = host.simdLevel()}};
}

Driver& cpuDriver(int /*ordinal*/) {
  static CpuDriver driver;
  return driver;
}

}  // namespace planish
