// Makes a Driver of the functions that an application registers.
#include <algorithm>
#include <deque>

#include "planish/driver.h"
#include "runtime/artifact_layout.h"
#include "runtime/c_calls.h"
#include "runtime/candidates.h"
#include "runtime/driver.h"
#include "runtime/launch_plan.h"
#include "runtime/timing.h"

namespace planish {
namespace {

class CustomDriver final : public Driver {
 public:
  CustomDriver(const planish_driver& calls, std::string name, DeviceInfo info, int ordinal)
      : calls(calls), name(std::move(name)), info(std::move(info)), ordinal(ordinal) {}

  std::shared_ptr<void> allocate(size_t bytes) override {
    // Kernels may read a little past the end of a buffer.
    void* memory = calls.allocate(calls.self, ordinal, alignedBufferBytes(bytes) + kBufferAlignment);
    if (memory == nullptr) fail("out of memory on ", name, ": cannot allocate ", bytes, " bytes");
    std::shared_ptr<void> owned(memory, [this](void* start) { calls.release(calls.self, ordinal, start); });
    if (reinterpret_cast<uintptr_t>(memory) % kBufferAlignment != 0)
      check("its memory is not aligned to 128 bytes");
    return owned;
  }

  void copy(void* destination, const void* source, size_t bytes) override {
    if (bytes > 0) check(calls.copy(calls.self, ordinal, destination, source, bytes));
  }

  std::optional<std::string> whyCannotRun(const format::ExecutableT& executable) const override {
    if (info.target == "cpu") return driverFor({}).whyCannotRun(executable);
    if (info.target == executable.target || info.target == familyOf(executable.target)) return std::nullopt;
    return "is not " + info.target;
  }

  std::unique_ptr<LoadedExecutable> load(const Artifact& artifact, const format::ExecutableT& executable,
                                         const LoadOptions& options) override;

  void check(const char* problem) const {
    if (problem != nullptr) fail("the driver of ", name, " failed: ", problem);
  }

  const planish_driver calls;
  const std::string name;
  const DeviceInfo info;
  const int ordinal;
};

struct CustomExecutable final : LoadedExecutable {
  CustomExecutable(CustomDriver& driver, const Artifact& artifact, const format::ExecutableT& executable)
      : driver(driver), program(artifact.program()), executable(executable) {
    for (const auto& module : executable.modules)
      modules.push_back({module->code.data(), module->code.size()});
    for (const auto& kernel : executable.kernels)
      kernels.push_back(
          {kernel->module_, kernel->symbol.c_str(), kernel->threads, kernel->shared_bytes, kernel->cluster});
    weights = driver.allocate(artifact.weights().size());
    driver.copy(weights.get(), artifact.weights().data(), artifact.weights().size());
    driver.check(driver.calls.load(driver.calls.self, driver.ordinal, modules.data(), modules.size(),
                                   kernels.data(), kernels.size(), &loaded));
  }
  CustomExecutable(CustomExecutable&&) = delete;
  ~CustomExecutable() override { driver.calls.unload(driver.calls.self, loaded); }

  std::vector<std::unique_ptr<Runner>> makeRunners() const override;

  CustomDriver& driver;
  const format::ProgramT& program;
  const format::ExecutableT& executable;
  std::vector<planish_module> modules;
  std::vector<planish_kernel> kernels;
  std::shared_ptr<void> weights;
  void* loaded = nullptr;
};

// Memory that only grows, and does not keep its content when it does.
class Room {
 public:
  std::byte* reserve(Driver& driver, size_t bytes) {
    if (!memory_ || bytes > bytes_) {
      memory_ = nullptr;
      memory_ = driver.allocate(bytes);
      bytes_ = bytes;
    }
    return static_cast<std::byte*>(memory_.get());
  }

 private:
  std::shared_ptr<void> memory_;
  size_t bytes_ = 0;
};

class CustomRunner final : public Runner {
 public:
  CustomRunner(const CustomExecutable& code, const format::RoutineT& routine)
      : code_(code), driver_(code.driver), routine_(routine) {}

  void resize(std::span<const int64_t> slots) override {
    plan_.build(code_.program, routine_, slots, static_cast<const std::byte*>(code_.weights.get()),
                arena_.reserve(driver_, slots[routine_.arena_bytes]));
    launches_.clear();
    for (const Launch& launch : plan_.launches())
      launches_.push_back({launch.step->kernel,
                           {launch.grid[0], launch.grid[1], launch.grid[2]},
                           plan_.buffers(launch).data(),
                           plan_.buffers(launch).size()});
    batch_ = {.sizes = slots.data(),
              .size_count = code_.program.symbol_count,
              .scratch = scratch_.reserve(driver_, slots[routine_.scratch_bytes])};
  }

  uint32_t run(const Arguments& arguments) override {
    copies_.resize(arguments.size());
    addresses_.resize(arguments.size());
    for (size_t index = 0; index < arguments.size(); ++index) {
      const TensorView& tensor = arguments[index];
      const bool isInPlace = !tensor.device.isHost() && tensor.data != nullptr;
      addresses_[index] = isInPlace ? tensor.data : copies_[index].reserve(driver_, tensor.bytes());
      if (!isInPlace && index < arguments.inputs.size())
        driver_.copy(addresses_[index], tensor.data, tensor.bytes());
    }
    plan_.bind([&](size_t index) { return addresses_[index]; }, [](size_t) {});
    const uint32_t status = launch(launches_);
    for (size_t index = arguments.inputs.size(); index < arguments.size(); ++index)
      if (const TensorView& tensor = arguments[index]; addresses_[index] != tensor.data)
        driver_.copy(tensor.data, addresses_[index], tensor.bytes());
    return status;
  }

  double timeRun(const Arguments& /*arguments*/, int runs) override {
    std::vector<double> samples(runs);
    for (double& sample : samples) sample = secondsTaken([&] { launch(launches_); });
    return median(samples);
  }

  std::vector<double> timeSteps(const Arguments& /*arguments*/, int runs) override {
    return medianOfEachStep(launches_.size(), runs, [&](size_t index) { launch({&launches_[index], 1}); });
  }

 private:
  uint32_t launch(std::span<const planish_launch> launches) {
    batch_.launches = launches.data();
    batch_.launch_count = launches.size();
    uint32_t status = 0;
    driver_.check(driver_.calls.run(driver_.calls.self, code_.loaded, &batch_, &status));
    return status;
  }

  const CustomExecutable& code_;
  CustomDriver& driver_;
  const format::RoutineT& routine_;
  Room arena_;
  Room scratch_;
  std::vector<Room> copies_;
  std::vector<void*> addresses_;
  LaunchPlan plan_;
  std::vector<planish_launch> launches_;
  planish_batch batch_{};
};

std::vector<std::unique_ptr<Runner>> CustomExecutable::makeRunners() const {
  std::vector<std::unique_ptr<Runner>> runners(executable.routines.size());
  for (size_t block = 0; block < runners.size(); ++block)
    runners[block] = std::make_unique<CustomRunner>(*this, *executable.routines[block]);
  return runners;
}

std::unique_ptr<LoadedExecutable> CustomDriver::load(const Artifact& artifact,
                                                     const format::ExecutableT& executable,
                                                     const LoadOptions& /*options*/) {
  if (const auto reason = whyUnfit(artifact, info))
    fail("cannot run '", artifact.file().name(), "' on ", name, ": ", *reason);
  return std::make_unique<CustomExecutable>(*this, artifact, executable);
}

DeviceInfo infoOf(const planish_device_info& given) {
  if (given.type < PLANISH_DEVICE_CPU || given.type > PLANISH_DEVICE_SOFTWARE)
    fail("unknown type of device ", given.type);
  const auto text = [](const char* start) { return start != nullptr ? start : ""; };
  DeviceInfo info{.type = static_cast<DeviceType>(given.type),
                  .model = text(given.model),
                  .version = text(given.version),
                  .target = &required(given.target, "target"),
                  .processors = given.processors,
                  .threads = given.threads,
                  .totalBytes = given.total_bytes,
                  .maxTensorBytes = given.max_tensor_bytes,
                  .simd = text(given.simd),
                  .tensorCores = given.tensor_cores,
                  .subgroupSize = given.subgroup_size};
  std::ranges::transform(requiredArray(given.dtypes, given.dtype_count, "dtypes"),
                         std::back_inserter(info.dtypes), requiredDType);
  if (info.dtypes.empty()) info.dtypes = allDTypes();
  return info;
}

void registerDriver(const planish_driver& calls) {
  const std::string name = &required(calls.name, "name");
  if (calls.allocate == nullptr || calls.release == nullptr || calls.copy == nullptr ||
      calls.load == nullptr || calls.unload == nullptr || calls.run == nullptr)
    fail("the driver '", name, "' needs all of allocate, release, copy, load, unload and run");
  const auto drivers = std::make_shared<std::deque<CustomDriver>>();
  std::vector<DeviceInfo> infos;
  for (const planish_device_info& given : requiredArray(calls.devices, calls.device_count, "devices")) {
    drivers->emplace_back(calls, toText(name, ":", infos.size()), infoOf(given),
                          static_cast<int>(infos.size()));
    infos.push_back(drivers->back().info);
  }
  registerBackend({name, true, [infos] { return infos; },
                   [drivers](int ordinal) -> Driver& {
                     requireOrdinal(ordinal, drivers->size());
                     return (*drivers)[ordinal];
                   }});
}

}  // namespace
}  // namespace planish

planish_status planish_register_driver(const planish_driver* driver) {
  return planish::guarded([&] { planish::registerDriver(planish::required(driver, "driver")); });
}
