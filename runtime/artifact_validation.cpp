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

bool hasOperands(format::SizeKind kind) {
  using enum format::SizeKind;
  return kind != Constant && kind != Assigned && kind != Symbol && kind != StateLength && kind != StateBatch;
}

void validateSizes(const ProgramT& program) {
  if (program.symbol_count > program.sizes.size()) fail("it has more symbols than sizes");
  for (size_t slot = 0; slot < program.sizes.size(); ++slot) {
    const format::Size& size = program.sizes[slot];
    if (size.kind() > format::SizeKind::MAX) fail("size ", slot, " is of an unknown kind");
    if (size.kind() == format::SizeKind::Symbol) {
      requireIndex("input", size.a(), program.inputs.size());
      requireIndex("axis", size.b(), program.inputs[size.a()]->shape.size());
    } else if (size.kind() == format::SizeKind::StateLength || size.kind() == format::SizeKind::StateBatch) {
      requireIndex("state", size.a(), program.states.size());
    } else if (hasOperands(size.kind())) {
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

void validateArgument(const ProgramT& program, const format::Argument& argument, bool isLastBlock) {
  requireSlots(program, {argument.bytes(), argument.kept()});
  if (argument.role() > format::Role::MAX) fail("an argument has an unknown role");
  if (argument.role() == format::Role::Input)
    requireIndex("input", argument.index(), program.inputs.size());
  else if (argument.role() == format::Role::Output)
    requireIndex("output", argument.index(), isLastBlock ? program.outputs.size() : 0);
  else
    requireIndex("variable", argument.index(), program.variable_count);
}

void validateCall(const ProgramT& program, const format::CallT& call) {
  requireIndex("tensor", call.input_count, call.tensors.size() + 1);
  for (const auto& tensor : call.tensors) {
    if (!dtypeFromNumber(tensor->dtype)) fail("the call of '", call.name, "' has an unknown element type");
    requireIndex("variable", tensor->variable, program.variable_count);
    requireSlots(program, tensor->shape);
  }
}

void validateBlock(const ProgramT& program, const format::BlockT& block) {
  const bool isLast = &block == program.blocks.back().get();
  requireSlots(program, block.slots);
  for (const uint32_t slot : block.slots)
    if (const format::SizeKind kind = program.sizes[slot].kind();
        kind != format::SizeKind::Constant && !hasOperands(kind))
      fail("a block computes size ", slot, ", which is a symbol");
  for (const auto& check : block.checks) {
    requireSlots(program, {check->violation});
    requireSlots(program, check->arguments);
    for (const uint32_t input : check->inputs) requireIndex("input", input, program.inputs.size());
  }
  for (const format::Argument& argument : block.arguments) validateArgument(program, argument, isLast);
  for (const format::StateUpdate& update : block.state_updates) {
    requireIndex("state", update.state(), program.states.size());
    requireSlots(program, {update.length()});
  }
  requireIndex("site", block.site,
               isLast || &block == program.blocks[0].get() ? 1 : program.places.size() + 1);
  if (isLast) return;
  if (block.call) validateCall(program, *block.call);
  for (const format::SizeRead& read : block.reads) {
    requireIndex("variable", read.variable(), program.variable_count);
    requireIndex("symbol", int64_t{read.first_symbol()} + read.count() - 1, program.symbol_count);
  }
  for (const format::Assignment& assignment : block.assignments) {
    requireIndex("symbol", assignment.symbol(), program.symbol_count);
    requireSlots(program, {assignment.slot()});
  }
  requireSlots(program, {block.condition});
  for (const uint32_t next : {block.next, block.otherwise})
    requireIndex("block", next, program.blocks.size());
}

void validateBuffer(const ProgramT& program, const format::BlockT& block, const format::Buffer& buffer) {
  switch (buffer.space()) {
    case format::Space::Argument: return requireIndex("argument", buffer.index(), block.arguments.size());
    case format::Space::Constant: return requireIndex("constant", buffer.index(), program.constants.size());
    case format::Space::Arena: return requireIndex("size", buffer.index(), program.sizes.size());
  }
  fail("a buffer is in an unknown space");
}

void validateExecutable(const ProgramT& program, const format::ExecutableT& executable) {
  if (executable.routines.size() != program.blocks.size())
    fail("a target does not have a routine for each block");
  for (const auto& kernel : executable.kernels)
    requireIndex("module", kernel->module_, executable.modules.size());
  const size_t gridRank = executable.device == format::DeviceKind::Cpu ? 1 : 3;
  for (size_t block = 0; block < program.blocks.size(); ++block) {
    const format::RoutineT& routine = *executable.routines[block];
    requireSlots(program, {routine.arena_bytes, routine.scratch_bytes});
    for (const auto& step : routine.steps) {
      requireIndex("kernel", step->kernel, executable.kernels.size());
      if (step->grid.size() != gridRank) fail("the step for ", step->label, " has a grid of the wrong rank");
      requireSlots(program, step->grid);
      requireSlots(program, {step->flops, step->bytes});
      if (step->matrix) {
        requireSlots(program, {step->matrix->rows()});
        requireIndex("buffer", step->matrix->buffer(), step->buffers.size());
      }
      for (const format::Buffer& buffer : step->buffers)
        validateBuffer(program, *program.blocks[block], buffer);
    }
  }
}

}  // namespace

void validate(const ProgramT& program, uint64_t weightBytes) {
  validateSizes(program);
  for (const auto& input : program.inputs) validateTensor(program, *input);
  for (const auto& output : program.outputs) validateTensor(program, *output);
  for (const auto& state : program.states)
    requireIndex("state", state->same_length_as, program.states.size());
  if (program.blocks.empty()) fail("it has no blocks");
  for (const auto& block : program.blocks) validateBlock(program, *block);
  for (const format::Constant& constant : program.constants)
    if (constant.offset() % kBufferAlignment != 0 || constant.offset() > weightBytes ||
        constant.bytes() > weightBytes - constant.offset())
      fail("a constant is misaligned or lies outside the weights");
  if (program.executables.empty()) fail("it has no target");
  for (const auto& executable : program.executables) validateExecutable(program, *executable);
  for (const auto& place : program.places)
    for (const auto& executable : place->executables) validateExecutable(program, *executable);
  if (program.overwritten_count > std::min(program.inputs.size(), program.outputs.size()))
    fail("it overwrites an input with an output, and lacks one of them");
  if (!program.places.empty() && !program.states.empty()) fail("it keeps a state on several devices");
}

}  // namespace planish
