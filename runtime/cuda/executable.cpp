#include "runtime/cuda/executable.h"

#include <algorithm>
#include <array>
#include <bit>
#include <string>

#include "runtime/parallel.h"

namespace planish::cuda {
namespace {

// Only a module tells what is wrong with its PTX.
std::string complaintsAbout(const std::string& ptx) {
  std::array<char, 4096> log{};
  std::array options{JitOption::errorLog, JitOption::errorLogBytes};
  std::array<void*, 2> values{log.data(), std::bit_cast<void*>(log.size() - 1)};
  if (Module module = nullptr; api().moduleLoadData.unchecked(&module, ptx.c_str(), options.size(),
                                                              options.data(), values.data()) == 0)
    api().moduleUnload(module);
  return log.data();
}

// The driver compiles libraries side by side, but modules one at a time.
Executable::Code compile(const Gpu& gpu, const format::ModuleT& module) {
  const Gpu::Scope scope(gpu);
  const std::string ptx(module.code.begin(), module.code.end());
  try {
    Executable::Code code{gpu.make(api().libraryUnload, api().libraryLoadData, ptx.c_str(), nullptr, nullptr,
                                   0U, nullptr, nullptr, 0U)};
    api().libraryGetModule(&code.module, code.library.get());
    return code;
  } catch (const Error& error) {
    fail("the NVIDIA driver cannot compile the program's PTX: ", error.what(), "\n", complaintsAbout(ptx));
  }
}

Function prepareFunction(Module module, const format::KernelT& kernel) try {
  constexpr uint32_t kMaxPortableCluster = 8;
  Function function = nullptr;
  api().moduleGetFunction(&function, module, kernel.symbol.c_str());
  api().functionSetAttribute(function, FunctionAttribute::maxDynamicSharedBytes,
                             static_cast<int>(kernel.shared_bytes));
  // A multiprocessor must be idle to change how it divides its memory, which would keep kernels from
  // overlapping.
  if (kernel.launches_early)
    api().functionSetAttribute(function, FunctionAttribute::preferredSharedPercent, 100);
  if (kernel.cluster > kMaxPortableCluster)
    api().functionSetAttribute(function, FunctionAttribute::nonPortableClusterSizeAllowed, 1);
  return function;
} catch (const Error& error) {
  fail("cannot load kernel '", kernel.symbol, "', with ", kernel.shared_bytes,
       " bytes of shared memory: ", error.what());
}

// The constants keep their offsets, but only the range that this executable uses is copied.
std::pair<uint64_t, uint64_t> usedWeights(const format::ProgramT& program,
                                          const format::ExecutableT& executable) {
  uint64_t begin = UINT64_MAX;
  uint64_t end = 0;
  for (const auto& routine : executable.routines)
    for (const auto& step : routine->steps)
      for (const format::Buffer& buffer : step->buffers) {
        if (buffer.space() != format::Space::Constant) continue;
        const format::Constant& constant = program.constants[buffer.index()];
        begin = std::min(begin, constant.offset());
        end = std::max(end, constant.offset() + constant.bytes());
      }
  return {std::min(begin, end), end};
}

}  // namespace

Executable::Executable(Gpu& gpu, const Artifact& artifact, const format::ExecutableT& description)
    : gpu(gpu), program(artifact.program()), description(description), modules(description.modules.size()) {
  forEachInParallel(modules.size(),
                    [&](size_t index) { modules[index] = compile(gpu, *description.modules[index]); });
  const Gpu::Scope scope(gpu);
  for (const auto& kernel : description.kernels)
    functions.push_back(prepareFunction(modules[kernel->module_].module, *kernel));

  const auto [begin, end] = usedWeights(program, description);
  const std::shared_ptr<void> block = gpu.allocate(end - begin);
  if (end > begin) gpu.copy(block.get(), artifact.weights().data() + begin, end - begin);
  weights = {block, static_cast<std::byte*>(block.get()) - begin};
  artifact.file().release(artifact.weights());
}

}  // namespace planish::cuda
