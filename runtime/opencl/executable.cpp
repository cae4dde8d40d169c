// Builds an executable's modules, and runs it by putting its launches on a queue.
#include "runtime/opencl/executable.h"

#include <array>
#include <map>

#include "runtime/parallel.h"
#include "runtime/staged/runner.h"

namespace planish::opencl {
namespace {

Owned<cl_program> build(const Gpu& gpu, const format::ModuleT& module) {
  constexpr const char* kDoing = "load a kernel";
  cl_device_id device = gpu.physical.handle;
  // PTX is text, which the driver expects to be terminated.
  const std::string code(module.code.begin(), module.code.end());
  const size_t bytes = code.size();
  const auto* binary = reinterpret_cast<const unsigned char*>(code.c_str());
  const Owned<cl_program> program = own(
      gpu.physical.takesPtx
          ? create(kDoing, api().clCreateProgramWithBinary, gpu.context, 1, &device, &bytes, &binary, nullptr)
          : create(kDoing, api().clCreateProgramWithIL, gpu.context, binary, bytes),
      api().clReleaseProgram);
  const cl_int result = api().clBuildProgram(program.get(), 1, &device, "", nullptr, nullptr);
  if (result == CL_BUILD_PROGRAM_FAILURE)
    fail("the OpenCL driver cannot compile a kernel: ",
         textFrom(api().clGetProgramBuildInfo, program.get(), device, CL_PROGRAM_BUILD_LOG));
  check(result, "compile a kernel");
  return program;
}

class QueueRunner final : public staged::StagedRunner {
 public:
  QueueRunner(const Executable& executable, const format::RoutineT& routine)
      : StagedRunner(executable.driver, executable.program, routine, executable.constants),
        executable_(executable),
        queue_(executable.gpu.makeQueue()) {}

 private:
  static constexpr const char* kDoing = "run on the device";

  std::byte* makeMirror(size_t bytes) override {
    mirror_ = {};
    mirror_ = Pages(bytes);
    return mirror_.bytes().data();
  }

  // Each step has a kernel object of its own, which keeps its arguments.
  void setArguments(const Launch& launch) {
    Owned<cl_kernel>& kernel = kernels_[launch.step];
    const format::KernelT& description = *executable_.description.kernels[launch.step->kernel];
    if (!kernel)
      kernel = own(create("find a kernel", api().clCreateKernel,
                          executable_.modules[description.module_].get(), description.symbol.c_str()),
                   api().clReleaseKernel);
    cl_uint position = 0;
    const auto pass = [&](const void* pointer) {
      check(api().clSetKernelArgSVMPointer(kernel.get(), position++, pointer), "pass a buffer to a kernel");
    };
    std::ranges::for_each(plan().buffers(launch), pass);
    pass(layout().block + layout().sizes);
    pass(layout().block + layout().status);
  }

  void enqueue(cl_command_queue queue, const Launch& launch, cl_event* event = nullptr) {
    const size_t threads = executable_.description.kernels[launch.step->kernel]->threads;
    const size_t allThreads = threads * launch.grid[0];
    check(api().clEnqueueNDRangeKernel(queue, kernels_[launch.step].get(), 1, nullptr, &allThreads, &threads,
                                       0, nullptr, event),
          kDoing);
  }

  // Even after a failure, since the memory that the commands use may then be freed.
  static void finishAfter(cl_command_queue queue, const std::function<void()>& enqueueAll) {
    try {
      enqueueAll();
    } catch (const Error&) {
      api().clFinish(queue);
      throw;
    }
    check(api().clFinish(queue), kDoing);
  }

  void execute(Changes changes) override {
    if (changes.addresses)
      for (const Launch& launch : plan().launches()) setArguments(launch);
    finishAfter(queue_.get(), [this] {
      const auto copy = [&](std::byte* to, const std::byte* from, size_t begin, size_t end) {
        check(api().clEnqueueSVMMemcpy(queue_.get(), CL_FALSE, to + begin, from + begin, end - begin, 0,
                                       nullptr, nullptr),
              kDoing);
      };
      copy(layout().block, mirror_.bytes().data(), layout().sizes, layout().outputs);
      for (const Launch& launch : plan().launches()) enqueue(queue_.get(), launch);
      copy(mirror_.bytes().data(), layout().block, layout().status, layout().end);
    });
  }

  std::vector<double> measure(bool byLaunch) override {
    const Owned<cl_command_queue> queue = executable_.gpu.makeQueue(CL_QUEUE_PROFILING_ENABLE);
    std::vector<Owned<cl_event>> events;
    finishAfter(queue.get(), [&] {
      for (const Launch& launch : plan().launches()) {
        cl_event event = nullptr;
        // An event takes time too.
        const bool isTimed = byLaunch || events.empty() || &launch == &plan().launches().back();
        enqueue(queue.get(), launch, isTimed ? &event : nullptr);
        if (isTimed) events.push_back(own(event, api().clReleaseEvent));
      }
    });
    const auto timeOf = [&](size_t launch, cl_profiling_info moment) {
      cl_ulong nanoseconds = 0;
      check(api().clGetEventProfilingInfo(events[launch].get(), moment, sizeof(nanoseconds), &nanoseconds,
                                          nullptr),
            "read timestamps");
      return nanoseconds;
    };
    std::vector<double> seconds(byLaunch ? events.size() : 1);
    for (size_t first = 0; first < seconds.size(); ++first)
      seconds[first] =
          static_cast<double>(timeOf(byLaunch ? first : events.size() - 1, CL_PROFILING_COMMAND_END) -
                              timeOf(first, CL_PROFILING_COMMAND_START)) *
          1e-9;
    return seconds;
  }

  const Executable& executable_;
  Owned<cl_command_queue> queue_;
  Pages mirror_;
  std::map<const format::StepT*, Owned<cl_kernel>> kernels_;
};

}  // namespace

Owned<cl_command_queue> Gpu::makeQueue(cl_command_queue_properties flags) const {
  const std::array<cl_queue_properties, 3> properties{CL_QUEUE_PROPERTIES, flags, 0};
  return own(create("make a queue", api().clCreateCommandQueueWithProperties, context, physical.handle,
                    properties.data()),
             api().clReleaseCommandQueue);
}

Executable::Executable(Driver& driver, const Gpu& gpu, const Artifact& artifact,
                       const format::ExecutableT& description)
    : driver(driver),
      gpu(gpu),
      program(artifact.program()),
      description(description),
      constants(driver, artifact, description),
      modules(description.modules.size()) {
  forEachInParallel(modules.size(),
                    [&](size_t index) { modules[index] = build(gpu, *description.modules[index]); });
}

std::vector<std::unique_ptr<Runner>> Executable::makeRunners() const {
  std::vector<std::unique_ptr<Runner>> runners(description.routines.size());
  for (size_t block = 0; block < runners.size(); ++block)
    runners[block] = std::make_unique<QueueRunner>(*this, *description.routines[block]);
  return runners;
}

}  // namespace planish::opencl
