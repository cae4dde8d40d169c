#include "runtime/sizes.h"

#include <algorithm>
#include <optional>
#include <ranges>
#include <string>

#include "planish/text.h"
#include "runtime/state.h"

namespace planish {
namespace {

using format::SizeKind;

// Nothing on overflow.
std::optional<int64_t> combine(SizeKind kind, int64_t a, int64_t b) {
  int64_t result = 0;
  switch (kind) {
    case SizeKind::Add: return __builtin_add_overflow(a, b, &result) ? std::nullopt : std::optional(result);
    case SizeKind::Multiply:
      return __builtin_mul_overflow(a, b, &result) ? std::nullopt : std::optional(result);
    case SizeKind::FloorDivide:
      if (b == 0) return 0;
      if (b == -1) return combine(SizeKind::Multiply, a, b);
      return a / b - (a % b != 0 && (a < 0) != (b < 0) ? 1 : 0);
    case SizeKind::Min: return std::min(a, b);
    default: return std::max(a, b);
  }
}

std::string inputShapeText(const Artifact& artifact, std::span<const TensorView> inputs, size_t index) {
  return toText("input '", artifact.inputs()[index].name, "' has shape ", shapeText(inputs[index].shape));
}

[[noreturn]] void failTooLarge(const Artifact& artifact, std::span<const TensorView> inputs) {
  std::vector<std::string> shapes(inputs.size());
  for (size_t index = 0; index < inputs.size(); ++index)
    shapes[index] = inputShapeText(artifact, inputs, index);
  fail("the inputs are too large, so that a size overflows: ", joined(shapes));
}

std::string formatMessage(const format::CheckT& check, std::span<const int64_t> slots) {
  std::string message = check.message;
  // From the end, since the names at the start may hold braces too.
  for (const uint32_t argument : std::views::reverse(check.arguments)) {
    const size_t position = message.rfind("{}");
    if (position == std::string::npos) break;
    message.replace(position, 2, std::to_string(slots[argument]));
  }
  return message;
}

}  // namespace

std::vector<TensorView> viewsOfShapes(const std::vector<TensorSpec>& specs, std::span<const Shape> shapes) {
  std::vector<TensorView> views(shapes.size());
  for (size_t index = 0; index < views.size(); ++index) {
    views[index].shape = shapes[index];
    if (index < specs.size()) views[index].dtype = specs[index].dtype;
  }
  return views;
}

Sizes::Sizes(const Artifact& artifact)
    : artifact_(artifact),
      slots_(artifact.program().sizes.size()),
      outputShapes_(artifact.outputs().size()) {}

void Sizes::bind(std::span<const TensorView> inputs, const State::Impl* state) {
  if (isBoundTo(inputs)) return;
  bound_ = false;
  checkSignature(inputs);
  const format::ProgramT& program = artifact_.program();
  for (size_t slot = 0; slot < program.symbol_count; ++slot) {
    const format::Size& size = program.sizes[slot];
    slots_[slot] = size.kind() == SizeKind::Symbol ? inputs[size.a()].shape[size.b()] : 0;
    if (size.kind() == SizeKind::StateLength && state != nullptr) slots_[slot] = state->lengthOf(size.a());
    if (size.kind() == SizeKind::StateBatch) slots_[slot] = state != nullptr ? state->batch() : 1;
  }
  evaluate(*program.blocks[0], inputs);
  checkInputShapes(inputs);
  checkAndEnter(0, inputs);
  // Later blocks overwrite the slots.
  bound_ = program.blocks.size() == 1 && program.states.empty();
}

size_t Sizes::leave(size_t block, std::span<const TensorView> inputs) {
  const format::BlockT& ended = *artifact_.program().blocks[block];
  const size_t next = slots_[ended.condition] != 0 ? ended.next : ended.otherwise;
  assigned_.clear();
  for (const format::Assignment& assignment : ended.assignments)
    assigned_.push_back(slots_[assignment.slot()]);
  for (size_t index = 0; index < assigned_.size(); ++index)
    slots_[ended.assignments[index].symbol()] = assigned_[index];
  evaluate(*artifact_.program().blocks[next], inputs);
  checkAndEnter(next, inputs);
  return next;
}

void Sizes::checkAndEnter(size_t block, std::span<const TensorView> inputs) {
  for (const auto& check : artifact_.program().blocks[block]->checks) {
    if (slots_[check->violation] == 0) continue;
    std::vector<std::string> involved;
    for (const uint32_t index : check->inputs) involved.push_back(inputShapeText(artifact_, inputs, index));
    fail(formatMessage(*check, slots_), involved.empty() ? "" : " (" + joined(involved) + ")");
  }
  if (block + 1 != artifact_.program().blocks.size()) return;
  for (size_t index = 0; index < outputShapes_.size(); ++index) {
    Shape& shape = outputShapes_[index];
    shape.clear();
    for (const uint32_t slot : artifact_.program().outputs[index]->shape) shape.push_back(slots_[slot]);
    if (std::ranges::any_of(shape, [](int64_t size) { return size < 0; }))
      fail("the inputs are too small: output '", artifact_.outputs()[index].name, "' would have shape ",
           shapeText(shape));
  }
}

bool Sizes::isBoundTo(std::span<const TensorView> inputs) const {
  const auto matches = [&](const TensorView& given, const std::unique_ptr<format::TensorT>& declared) {
    return static_cast<uint8_t>(given.dtype) == declared->dtype &&
           std::ranges::equal(given.shape, declared->shape, {}, {},
                              [&](uint32_t slot) { return slots_[slot]; });
  };
  return bound_ && std::ranges::equal(inputs, artifact_.program().inputs, matches);
}

void Sizes::checkSignature(std::span<const TensorView> inputs) const {
  const std::vector<TensorSpec>& specs = artifact_.inputs();
  if (inputs.size() != specs.size())
    fail("got ", inputs.size(), " inputs, but the model takes ", specs.size(), ": ", quotedNames(specs));
  const auto fits = [](int64_t given, int64_t declared) {
    return given >= 0 && (declared < 0 || given == declared);
  };
  for (size_t index = 0; index < specs.size(); ++index) {
    const TensorView& given = inputs[index];
    const TensorSpec& spec = specs[index];
    if (given.dtype != spec.dtype || !std::ranges::equal(given.shape, spec.shape, fits))
      fail("input '", spec.name, "': expected ", spec.typeText(), ", got ", given.dtype, " ",
           shapeText(given.shape));
  }
}

void Sizes::evaluate(const format::BlockT& block, std::span<const TensorView> inputs) {
  for (const uint32_t slot : block.slots) {
    const format::Size& size = artifact_.program().sizes[slot];
    if (size.kind() == SizeKind::Constant)
      slots_[slot] = size.a();
    else if (const std::optional<int64_t> value = combine(size.kind(), slots_[size.a()], slots_[size.b()]))
      slots_[slot] = *value;
    else
      failTooLarge(artifact_, inputs);
  }
}

void Sizes::checkInputShapes(std::span<const TensorView> inputs) const {
  const format::ProgramT& program = artifact_.program();
  for (size_t index = 0; index < inputs.size(); ++index) {
    const format::TensorT& declared = *program.inputs[index];
    for (size_t axis = 0; axis < declared.shape.size(); ++axis) {
      const uint32_t slot = declared.shape[axis];
      if (inputs[index].shape[axis] == slots_[slot]) continue;
      const format::Size& size = program.sizes[slot];
      fail(inputShapeText(artifact_, inputs, index), ", but its axis ", axis, " must have size ",
           slots_[slot],
           size.kind() == SizeKind::Symbol ? ", because " + inputShapeText(artifact_, inputs, size.a()) : "");
    }
  }
}

}  // namespace planish
