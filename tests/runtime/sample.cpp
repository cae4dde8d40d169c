#include "sample.h"

#include <cstring>
#include <fstream>
#include <numeric>
#include <random>

#include "compiler/artifact_writer.h"
#include "runtime/kernel_abi.h"

namespace planish {
namespace {

namespace fs = std::filesystem;
using format::SizeKind;
using format::Space;

enum Slot : uint32_t { n, zero, four, sixteen, rowsBytes, minusLimit, beyondLimit, violation };

template <class Table>
Table& append(std::vector<std::unique_ptr<Table>>& tables) {
  return *tables.emplace_back(std::make_unique<Table>());
}

void declare(format::TensorT& tensor, const char* name, DType dtype, std::vector<uint32_t> shape) {
  tensor.name = name;
  tensor.dtype = static_cast<uint8_t>(dtype);
  for (const uint32_t slot : shape) tensor.axis_names.emplace_back(slot == n ? "n" : "4");
  tensor.shape = std::move(shape);
}

void addStep(format::ExecutableT& executable, const char* symbol, std::vector<format::Buffer> buffers) {
  format::StepT& step = append(executable.routines[0]->steps);
  step.kernel = executable.kernels.size();
  step.buffers = std::move(buffers);
  step.grid = {n};
  step.label = toText("/", symbol);
  step.flops = n;
  step.bytes = rowsBytes;
  append(executable.kernels).symbol = symbol;
}

void describeExecutable(format::ExecutableT& executable) {
  executable.target = "cpu";
  format::RoutineT& routine = append(executable.routines);
  const std::string code =
      readFile(fs::read_symlink("/proc/self/exe").parent_path() / "../lib/libsample_kernels.so");
  append(executable.modules).code.assign(code.begin(), code.end());
  addStep(executable, "addBias", {{0, Space::Argument}, {0, Space::Constant}, {zero, Space::Arena}});
  addStep(executable, "gatherRows", {{zero, Space::Arena}, {1, Space::Argument}, {2, Space::Argument}});
  routine.arena_bytes = rowsBytes;
  routine.scratch_bytes = sixteen;
  executable.faults = {"node '/gatherRows': an index is out of range"};
}

format::ProgramT describeProgram() {
  format::ProgramT program;
  program.kernel_abi = kKernelAbiVersion;
  program.symbol_count = 1;
  program.sizes = {{0, 0, SizeKind::Symbol},         {0, 0, SizeKind::Constant},
                   {4, 0, SizeKind::Constant},       {16, 0, SizeKind::Constant},
                   {n, sixteen, SizeKind::Multiply}, {-5000, 0, SizeKind::Constant},
                   {n, minusLimit, SizeKind::Add},   {beyondLimit, zero, SizeKind::Max}};
  declare(append(program.inputs), "x", DType::f32, {n, four});
  declare(append(program.inputs), "rows", DType::i64, {n});
  declare(append(program.outputs), "y", DType::f32, {n, four});
  format::BlockT& block = append(program.blocks);
  block.slots = {zero, four, sixteen, rowsBytes, minusLimit, beyondLimit, violation};
  block.arguments = {{0, zero, zero, format::Role::Input},
                     {1, zero, zero, format::Role::Input},
                     {0, zero, zero, format::Role::Output}};
  format::CheckT& check = append(block.checks);
  check.violation = violation;
  check.message = "{} rows are {} too many";
  check.arguments = {n, beyondLimit};
  check.inputs = {0};
  describeExecutable(append(program.executables));
  return program;
}

}  // namespace

SampleTest::SampleTest()
    : folder(fs::temp_directory_path() / toText("planish-test-", std::random_device()())) {
  fs::create_directory(folder);
  write();
}

SampleTest::~SampleTest() { fs::remove_all(folder); }

void SampleTest::write(const std::function<void(format::ProgramT&)>& change) const {
  ReplacementFile replacement(path);
  ArtifactWriter writer(replacement.file());
  format::ProgramT program = describeProgram();
  const std::array<float, 4> bias{1, 2, 3, 4};
  program.constants = {writer.addConstant(
      sizeof bias, [&](std::span<std::byte> bytes) { std::memcpy(bytes.data(), bias.data(), sizeof bias); })};
  if (change) change(program);
  writer.finish(program);
  replacement.commit();
}

Feeds sampleFeeds(int64_t n) {
  const Tensor x(DType::f32, {n, 4});
  const Tensor rows(DType::i64, {n});
  std::iota(x.elements<float>().begin(), x.elements<float>().end(), 0);
  std::iota(rows.elements<int64_t>().rbegin(), rows.elements<int64_t>().rend(), 0);
  return {{"x", x}, {"rows", rows}};
}

std::vector<float> sampleResult(int64_t n) {
  std::vector<float> result;
  for (int64_t row = n - 1; row >= 0; --row)
    for (int64_t column = 0; column < 4; ++column) result.push_back(4 * row + 2 * column + 1);
  return result;
}

std::vector<float> floatsOf(const Tensor& tensor) {
  return {tensor.elements<float>().begin(), tensor.elements<float>().end()};
}

std::string readFile(const fs::path& path) { return toText(std::ifstream(path, std::ios::binary).rdbuf()); }

std::string errorOf(const std::function<void()>& action) {
  try {
    action();
  } catch (const Error& error) {
    return error.what();
  }
  return "there was no error";
}

}  // namespace planish
