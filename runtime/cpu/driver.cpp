#include "runtime/cpu/driver.h"

#include <cstdlib>
#include <cstring>
#include <map>
#include <tuple>

#include "planish/text.h"
#include "runtime/artifact_layout.h"
#include "runtime/cpu/guards.h"
#include "runtime/cpu/host.h"
#include "runtime/cpu/thread_pool.h"
#include "runtime/launch_plan.h"
#include "runtime/timing.h"

namespace planish {
namespace {

struct CpuExecutable final : LoadedExecutable {
  CpuExecutable(const Artifact& artifact, const format::ExecutableT& executable, int threads)
      : artifact(artifact), executable(executable), threads(threads) {
    for (const auto& module : executable.modules)
      modules.emplace_back(std::as_bytes(std::span(module->code)));
    for (const auto& kernel : executable.kernels)
      kernels.push_back(reinterpret_cast<CpuKernel>(modules[kernel->module_].symbol(kernel->symbol)));
  }

  std::vector<std::unique_ptr<Runner>> makeRunners() const override { return makeRunnersWith(threads); }
  std::vector<std::unique_ptr<Runner>> makeRunnersWith(size_t count) const override;
  size_t scratchCopies() const override { return threads; }

  const Artifact& artifact;
  const format::ExecutableT& executable;
  size_t threads;
  std::vector<LoadedCode> modules;
  std::vector<CpuKernel> kernels;
};

// The threads that help one caller. All its programs share them, or one's would spin while the next one runs.
class Helpers {
 public:
  static std::shared_ptr<Helpers> ofThisThread(size_t threads) {
    thread_local std::map<size_t, std::weak_ptr<Helpers>> known;
    std::shared_ptr<Helpers> helpers = known[threads].lock();
    if (!helpers || !helpers->serveThisThread())
      known[threads] = helpers = std::make_shared<Helpers>(threads);
    return helpers;
  }

  explicit Helpers(size_t threads) : pool_(std::make_unique<ThreadPool>(threads)) {}
  Helpers(Helpers&&) = delete;
  // After a `fork` the pool's threads do not exist, so it can be neither used nor destroyed.
  ~Helpers() {
    if (forks_ != forkCount()) std::ignore = pool_.release();
  }

  bool serveThisThread() const { return caller_ == std::this_thread::get_id() && forks_ == forkCount(); }
  ThreadPool& pool() const { return *pool_; }

 private:
  std::thread::id caller_ = std::this_thread::get_id();
  uint32_t forks_ = forkCount();
  std::unique_ptr<ThreadPool> pool_;
};

// The threads of one context, found when first needed.
class Workers {
 public:
  explicit Workers(size_t threads) : threads_(threads) {}

  size_t count() const { return threads_; }

  void run(const Job& job, uint32_t tasks) {
    if (tasks == 1 || threads_ == 1) return job.run(0, tasks, 0);
    if (!helpers_ || !helpers_->serveThisThread()) helpers_ = Helpers::ofThisThread(threads_);
    helpers_->pool().run(job, tasks);
  }

 private:
  size_t threads_;
  std::shared_ptr<Helpers> helpers_;
};

class CpuRunner final : public Runner {
 public:
  CpuRunner(const CpuExecutable& code, const format::RoutineT& routine, std::shared_ptr<Workers> workers)
      : code_(code), routine_(routine), workers_(std::move(workers)) {}

  void resize(std::span<const int64_t> slots) override {
    slots_ = slots;
    // The arena and each thread's scratch share one allocation, and so their huge pages.
    const size_t arenaBytes = alignedBufferBytes(slots[routine_.arena_bytes]);
    scratchStride_ = alignedBufferBytes(slots[routine_.scratch_bytes]) + kBufferAlignment;
    size_t bytes = 0;
    if (__builtin_mul_overflow(scratchStride_, workers_->count(), &bytes) ||
        __builtin_add_overflow(bytes, arenaBytes, &bytes))
      fail("the inputs are too large, so that the working memory's size overflows");
    if (bytes > memory_.bytes().size()) {
      memory_ = {};
      memory_ = Pages(bytes);
    }
    scratch_ = memory_.bytes().data() + arenaBytes;
    plan_.build(code_.artifact.program(), routine_, slots, code_.artifact.weights().data(),
                memory_.bytes().data());
  }

  uint32_t run(const Arguments& arguments) override {
    // An empty tensor may have no address, yet a kernel that clamps a bad index into it reads one element.
    plan_.bind(
        [&](size_t index) { return arguments[index].data != nullptr ? arguments[index].data : scratch_; },
        [](size_t) {});
    status_ = 0;
    if (isGuarded_) std::ranges::fill(memory_.bytes(), ~std::byte{});
    for (const Launch& launch : plan_.launches()) execute(launch, arguments);
    return status_;
  }

  double timeRun(const Arguments& arguments, int runs) override {
    std::vector<double> samples(runs);
    for (double& sample : samples) sample = secondsTaken([&] { run(arguments); });
    return median(samples);
  }

  std::vector<double> timeSteps(const Arguments& arguments, int runs) override {
    const std::vector<Launch>& launches = plan_.launches();
    return medianOfEachStep(launches.size(), runs,
                            [&](size_t index) { execute(launches[index], arguments); });
  }

 private:
  void execute(const Launch& launch, const Arguments& arguments) {
    const Job job{.kernel = code_.kernels[launch.step->kernel],
                  .buffers = plan_.buffers(launch).data(),
                  .sizes = slots_.data(),
                  .status = &status_,
                  .scratch = scratch_,
                  .scratchStride = scratchStride_};
    if (isGuarded_)
      return runGuarded({code_.artifact.program(), routine_, *launch.step, slots_, arguments}, job,
                        launch.grid[0]);
    workers_->run(job, launch.grid[0]);
  }

  const CpuExecutable& code_;
  const format::RoutineT& routine_;
  std::shared_ptr<Workers> workers_;
  std::span<const int64_t> slots_;
  Pages memory_;
  std::byte* scratch_ = nullptr;
  size_t scratchStride_ = 0;
  LaunchPlan plan_;
  uint32_t status_ = 0;
  bool isGuarded_ = guardsPages();
};

std::vector<std::unique_ptr<Runner>> CpuExecutable::makeRunnersWith(size_t count) const {
  const auto workers = std::make_shared<Workers>(count);
  std::vector<std::unique_ptr<Runner>> runners(executable.routines.size());
  for (size_t block = 0; block < runners.size(); ++block)
    runners[block] = std::make_unique<CpuRunner>(*this, *executable.routines[block], workers);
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
    return std::make_unique<CpuExecutable>(artifact, executable,
                                           options.threads > 0 ? options.threads : defaultThreadCount());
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
