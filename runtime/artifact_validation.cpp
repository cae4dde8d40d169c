#include "runtime/artifact_validation.h"

#include <span>
#include <utility>

#include "planish/dtype.h"
#include "planish/error.h"
#include "runtime/kernel_abi.h"

namespace planish {
namespace {

using format::ProgramT;

void requireIndex(const char* what, int64_t index, size_t count) {
  if (index < 0 || std::cmp_greater_equal(index, count))
    fail("it refers to ", what, " ", index, " of ", count);
}

void requireSlots(const ProgramT& program, const std::vector<uint32_t>& slots) {
  for (const uint32_t slot : slots) requireIndex("size", slot, program.sizes.size());
}

void validateSizes(const ProgramT& program) {
  if (program.symbol_count > program.sizes.size()) fail("it has more symbols than sizes");
  for (size_t slot = 0; slot < program.sizes.size(); ++slot) {
    const format::Size& size = program.sizes[slot];
    if (size.kind() > format::SizeKind::MAX) fail("size ", slot, " is of an unknown kind");
    if (size.kind() == format::SizeKind::Symbol) {
      requireIndex("input", size.a(), program.inputs.size());
      requireIndex("axis", size.b(), program.inputs[size.a()]->shape.size());
    } else if (size.kind() != format::SizeKind::Constant) {
      requireIndex("earlier size", size.a(), slot);
      requireIndex("earlier size", size.b(), slot);
    }
  }
}

void validateTensor(const ProgramT& program, const format::TensorT& tensor) {
  if (!dtypeFromNumber(tensor.dtype)) fail("'", tensor.name, "' has an unknown element type");
  if (tensor.axis_names.size() != tensor.shape.size())
    fail("'", tensor.name, "' does not name each axis once");
  requireSlots(program, tensor.shape);
}

void validateBuffer(const ProgramT& program, const format::Buffer& buffer) {
  switch (buffer.space()) {
    case format::Space::Input: return requireIndex("input", buffer.index(), program.inputs.size());
    case format::Space::Output: return requireIndex("output", buffer.index(), program.outputs.size());
    case format::Space::Constant: return requireIndex("constant", buffer.index(), program.constants.size());
    case format::Space::Arena: return requireIndex("size", buffer.index(), program.sizes.size());
  }
  fail("a buffer is in an unknown space");
}

void validateExecutable(const ProgramT& program, const format::ExecutableT& executable) {
  requireSlots(program, {executable.arena_bytes, executable.scratch_bytes});
  for (const auto& kernel : executable.kernels)
    requireIndex("module", kernel->module_, executable.modules.size());
  const size_t gridRank = executable.device == format::DeviceKind::Cpu ? 1 : 3;
  for (const auto& step : executable.steps) {
    requireIndex("kernel", step->kernel, executable.kernels.size());
    if (step->grid.size() != gridRank) fail("the step for ", step->label, " has a grid of the wrong rank");
    requireSlots(program, step->grid);
    requireSlots(program, {step->flops, step->bytes});
    for (const format::Buffer& buffer : step->buffers) validateBuffer(program, buffer);
  }
}

}  // namespace

void validate(const ProgramT& program, uint64_t weightBytes) {
  validateSizes(program);
  for (const auto& input : program.inputs) validateTensor(program, *input);
  for (const auto& output : program.outputs) validateTensor(program, *output);
  for (const auto& check : program.checks) {
    requireSlots(program, {check->violation});
    requireSlots(program, check->arguments);
    for (const uint32_t input : check->inputs) requireIndex("input", input, program.inputs.size());
  }
  for (const format::Constant& constant : program.constants)
    if (constant.offset() % kBufferAlignment != 0 || constant.offset() > weightBytes ||
        constant.bytes() > weightBytes - constant.offset())
      fail("a constant is misaligned or lies outside the weights");
  for (const auto& executable : program.executables) validateExecutable(program, *executable);
}

}  // namespace planish
