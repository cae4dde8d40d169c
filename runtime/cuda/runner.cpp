// Runs an executable on a stream of its own, by replaying one graph for each plan of launches.
#include <algorithm>
#include <list>

#include "runtime/cuda/executable.h"
#include "runtime/cuda/staging.h"
#include "runtime/cuda/step_graph.h"
#include "runtime/timing.h"

namespace planish::cuda {
namespace {

constexpr size_t kMaxGraphs = 64;
// Beyond these, sizes are taken to keep changing, as the lengths of prompts do.
constexpr size_t kKeptGraphs = 8;
// A graph that needs no more is patched at once. Kernels read sizes themselves, so one serves all of a
// decoder's tokens.
constexpr size_t kFewChanges = 2;

class GraphRunner final : public Runner {
 public:
  GraphRunner(const Executable& executable, const format::RoutineT& routine)
      : executable_(executable), routine_(routine), gpu_(executable.gpu), staging_(gpu_) {
    const Gpu::Scope scope(gpu_);
    // A blocking stream, so that a run follows whatever the application has put on the default stream.
    stream_ = gpu_.make(api().streamDestroy, api().streamCreate, 0U);
    status_ = gpu_.make(api().memFreeHost, api().memAllocHost, sizeof(uint32_t));
  }

  void resize(std::span<const int64_t> slots) override {
    slots_ = slots;
    // The last buffer can grow without changing any launch.
    reserveArena(slots[routine_.arena_bytes]);
    const auto cached =
        std::ranges::find_if(graphs_, [&](const StepGraph& graph) { return graph.isFor(slots); });
    if (cached != graphs_.end()) return graphs_.splice(graphs_.begin(), graphs_, cached);

    const Gpu::Scope scope(gpu_);
    plan_.build(executable_.program, routine_, slots, static_cast<std::byte*>(executable_.weights.get()),
                arena());
    size_t age = 0;
    for (auto graph = graphs_.begin(); graph != graphs_.end(); ++graph, ++age) {
      const std::optional<size_t> changes = graph->changesFor(plan_);
      if (!changes || (*changes > kFewChanges && age < kKeptGraphs)) continue;
      graph->resize(plan_, slots);
      return graphs_.splice(graphs_.begin(), graphs_, graph);
    }
    if (graphs_.size() == kMaxGraphs) graphs_.pop_back();
    graphs_.emplace_front(executable_, routine_, plan_, slots, status());
  }

  uint32_t run(const Arguments& arguments) override {
    const Gpu::Scope scope(gpu_);
    const std::span<void* const> addresses = place(arguments);
    // The copy is under way while the graph is patched.
    staging_.sendInputs(arguments, stream_.get());
    graphs_.front().bind(addresses);
    *status() = 0;
    graphs_.front().launch(stream_.get());
    staging_.fetchOutputs(arguments, stream_.get());
    return *status();
  }

  bool start(const Arguments& arguments, void* stream) override {
    for (size_t index = 0; index < arguments.size(); ++index)
      if (!isUsedInPlace(arguments[index])) return false;
    const Gpu::Scope scope(gpu_);
    graphs_.front().bind(place(arguments));
    staging_.sendInputs(arguments, static_cast<Stream>(stream));
    *status() = 0;
    // The caller may destroy its stream before it waits.
    if (!finished_) finished_ = gpu_.make(api().eventDestroy, api().eventCreate, 0U);
    graphs_.front().launch(static_cast<Stream>(stream));
    api().eventRecord(finished_.get(), static_cast<Stream>(stream));
    return true;
  }

  uint32_t wait() override {
    const Gpu::Scope scope(gpu_);
    api().eventSynchronize(finished_.get());
    return *status();
  }

  double timeRun(const Arguments& /*arguments*/, int runs) override {
    const Gpu::Scope scope(gpu_);
    return timeReplays(graphs_.front(), runs);
  }

  // Steps overlap, and an event between two would end that. So a step's time is what it adds to those before
  // it.
  std::vector<double> timeSteps(const Arguments& arguments, int runs) override {
    const Gpu::Scope scope(gpu_);
    std::vector<double> seconds(graphs_.front().stepCount());
    double before = 0;
    for (size_t step = 0; step < seconds.size(); ++step) {
      StepGraph prefix(executable_, routine_, graphs_.front().plan(), slots_, status(), step + 1);
      prefix.bind(place(arguments));
      seconds[step] = std::max(0.0, timeReplays(prefix, runs) - before);
      before += seconds[step];
    }
    return seconds;
  }

 private:
  std::byte* arena() const { return static_cast<std::byte*>(arena_.get()); }
  uint32_t* status() const { return static_cast<uint32_t*>(status_.get()); }

  std::span<void* const> place(const Arguments& arguments) {
    return staging_.place(arguments, slots_.first(executable_.program.symbol_count),
                          graphs_.front().streamedOutput());
  }

  void reserveArena(size_t bytes) {
    if (arena_ && bytes <= arenaBytes_) return;
    // Every graph holds addresses in the old arena, so one that has had to grow once gets room to spare.
    arenaBytes_ = arena_ ? bytes + bytes / 4 : bytes;
    graphs_.clear();
    arena_ = nullptr;
    arena_ = gpu_.allocate(arenaBytes_);
  }

  // All replays are queued at once, so that the device never waits for the host.
  double timeReplays(const StepGraph& graph, int runs) const {
    std::vector<Gpu::Owned<Event>> events(static_cast<size_t>(runs) + 1);
    for (Gpu::Owned<Event>& event : events) event = gpu_.make(api().eventDestroy, api().eventCreate, 0U);
    for (const Gpu::Owned<Event>& event : events) {
      graph.launch(stream_.get());
      api().eventRecord(event.get(), stream_.get());
    }
    api().streamSynchronize(stream_.get());
    std::vector<double> samples(runs);
    for (size_t index = 0; index < samples.size(); ++index) {
      float milliseconds = 0;
      api().eventElapsedTime(&milliseconds, events[index].get(), events[index + 1].get());
      samples[index] = milliseconds / 1e3;
    }
    return median(samples);
  }

  const Executable& executable_;
  const format::RoutineT& routine_;
  Gpu& gpu_;
  Gpu::Owned<Stream> stream_;
  Gpu::Owned<Event> finished_;
  // Pinned memory, which kernels write directly.
  std::shared_ptr<void> status_;
  std::shared_ptr<void> arena_;
  size_t arenaBytes_ = 0;
  Staging staging_;
  std::span<const int64_t> slots_;
  LaunchPlan plan_;              // for the next new sizes
  std::list<StepGraph> graphs_;  // the latest used first
};

}  // namespace

std::vector<std::unique_ptr<Runner>> Executable::makeRunners() const {
  std::vector<std::unique_ptr<Runner>> runners(description.routines.size());
  for (size_t block = 0; block < runners.size(); ++block)
    runners[block] = std::make_unique<GraphRunner>(*this, *description.routines[block]);
  return runners;
}

}  // namespace planish::cuda
