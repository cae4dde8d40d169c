// What the executor needs from each kind of device.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "runtime/artifact.h"
#include "runtime/backends.h"

namespace planish {

// What a run or a block reads and writes, already checked. Each is on the host or on the runner's device.
struct Arguments {
  std::span<const TensorView> inputs;
  std::span<const TensorView> outputs;

  size_t size() const { return inputs.size() + outputs.size(); }
  const TensorView& operator[](size_t index) const {
    return index < inputs.size() ? inputs[index] : outputs[index - inputs.size()];
  }
};

// The device's side of one block in a Context.
class Runner {
 public:
  virtual ~Runner() = default;

  // Gets ready for new input shapes. `slots` holds until the next call, which follows any failure of this
  // one.
  virtual void resize(std::span<const int64_t> slots) = 0;
  // Waits for the end, and returns the kernels' status word.
  virtual uint32_t run(const Arguments& arguments) = 0;

  // Queues a run on the caller's stream, unless it cannot. `wait` then follows, and returns the status word.
  virtual bool start(const Arguments& /*arguments*/, void* /*stream*/) { return false; }
  virtual uint32_t wait() { return 0; }

  // These follow a `run` with the same arguments, all on the device. They return median seconds: of a whole
  // run, and of each step that is not skipped.
  virtual double timeRun(const Arguments& arguments, int runs) = 0;
  virtual std::vector<double> timeSteps(const Arguments& arguments, int runs) = 0;
};

// The device's side of a Program: code and constants, shared by its runners, which it outlives.
class LoadedExecutable {
 public:
  virtual ~LoadedExecutable() = default;
  // One for each block. They take turns.
  virtual std::vector<std::unique_ptr<Runner>> makeRunners() const = 0;
  // The same, with another number of the host's threads than it was loaded with. Only the CPU has any.
  virtual std::vector<std::unique_ptr<Runner>> makeRunnersWith(size_t /*threads*/) const {
    return makeRunners();
  }
  // How many times a runner holds its routine's scratch memory.
  virtual size_t scratchCopies() const { return 1; }
};

// One device. Any thread may use it.
class Driver {
 public:
  virtual ~Driver() = default;

  virtual std::shared_ptr<void> allocate(size_t bytes) = 0;
  // Either side may be on the host. Waits for the end.
  virtual void copy(void* destination, const void* source, size_t bytes) = 0;
  // Waits for the work on one of the caller's streams.
  virtual void synchronize(void* stream) {
    if (stream != nullptr) fail("a stream was given, but the program's device has none");
  }
  // What all processes have left of its memory, if the device tells.
  virtual std::optional<int64_t> freeBytes() const { return std::nullopt; }

  // Completes "it ...", or is nothing if this device can run the executable.
  virtual std::optional<std::string> whyCannotRun(const format::ExecutableT& executable) const = 0;
  virtual std::unique_ptr<LoadedExecutable> load(const Artifact& artifact,
                                                 const format::ExecutableT& executable,
                                                 const LoadOptions& options) = 0;
};

}  // namespace planish
