#include "compiler/onnx/node.h"

#include <llvm/ADT/StringExtras.h>

#include "compiler/onnx/dependencies.h"

namespace planish::importer {

using onnx::AttributeProto;

namespace {

template <class Number>
Value vectorOf(Graph& graph, DType dtype, const std::vector<Number>& numbers) {
  const auto bytes = std::as_bytes(std::span(numbers));
  return constant(graph, dtype, {std::ssize(numbers)}, ConstantData::owning({bytes.begin(), bytes.end()}));
}

// Any other attribute counts something, and arithmetic on it must not overflow.
int64_t checked(const Node& node, std::string_view name, int64_t number) {
  const bool takesAny = llvm::is_contained<std::string_view>(
      {"end", "ends", "ignore_index", "seed", "start", "starts", "value_int", "value_ints"}, name);
  if (!takesAny && (number > kMaxSize || number < -kMaxSize))
    node.fail("attribute '", name, "' cannot hold ", number);
  return number;
}

}  // namespace

const std::string& Node::type() const { return source_.proto.op_type(); }

const std::string& Node::outputName(int position) const { return source_.proto.output(position); }

bool Node::modelUses(std::string_view type) const {
  if (source_.file == nullptr) return false;
  const onnx::ModelProto& model = source_.file->model();
  return usesOperator(model.graph().node(), type) ||
         llvm::any_of(model.functions(),
                      [&](const auto& function) { return usesOperator(function.node(), type); });
}

int Node::outputCount() const { return source_.proto.output_size(); }

bool Node::wantsOutput(int position) const {
  return position < outputCount() && !source_.proto.output(position).empty();
}

const std::string& Node::inputName(size_t position) const {
  return source_.proto.input(static_cast<int>(position));
}

void Node::failOnInput(size_t position, const std::string& problem) const {
  fail("input '", inputName(position), "' ", problem);
}

bool Node::hasInput(size_t position) const {
  if (position >= source_.inputs.size()) return false;
  const auto* tensor = std::get_if<Value>(&source_.inputs[position]);
  return !tensor || *tensor;
}

const Binding& Node::binding(size_t position) const {
  if (!hasInput(position)) fail("input ", position, " is missing");
  return source_.inputs[position];
}

Value Node::optionalInput(size_t position) const {
  if (position >= source_.inputs.size()) return {};
  const auto* tensor = std::get_if<Value>(&source_.inputs[position]);
  if (!tensor) failOnInput(position, "is a sequence, not a tensor");
  return *tensor;
}

Value Node::input(size_t position) const {
  binding(position);
  return optionalInput(position);
}

Value Node::input(size_t position, int leastRank, int mostRank) const {
  const Value x = input(position);
  if (x.rank() < leastRank || x.rank() > mostRank)
    failOnInput(position, toText("has the shape ", graph_.describe(x.shape()), ", but needs ",
                                 leastRank == mostRank  ? ""
                                 : x.rank() < leastRank ? "at least "
                                                        : "at most ",
                                 std::clamp(x.rank(), leastRank, mostRank), " axes"));
  return x;
}

std::vector<Value> Node::inputs() const {
  std::vector<Value> all{input(0)};
  for (size_t i = 1; i < source_.inputs.size(); ++i) all.push_back(input(i));
  return all;
}

const Sequence& Node::sequence(size_t position) const {
  const auto* items = std::get_if<Sequence>(&binding(position));
  if (std::holds_alternative<PaddedSequence>(binding(position)))
    failOnInput(position, "must be a sequence of a fixed length");
  if (!items) failOnInput(position, "is a tensor, not a sequence");
  return *items;
}

Value Node::integerInput(size_t position) const {
  const Value x = input(position);
  if (isFloat(x.dtype())) failOnInput(position, toText("must hold integers, not ", x.dtype()));
  return x;
}

std::vector<Expr> Node::plausible(std::vector<Expr> sizes) const {
  for (const Expr& size : sizes)
    if (size.constantTerm() > kMaxSize || size.constantTerm() < -kMaxSize)
      fail("the size ", graph_.describe(size), " is too large");
  return sizes;
}

Shape Node::sizesInput(size_t position) const { return plausible(readSizes(integerInput(position))); }

std::vector<Expr> Node::offsetsInput(size_t position) const { return readNumbers(integerInput(position)); }

Expr Node::sizeInput(size_t position) const {
  const std::vector<Expr> all = sizesInput(position);
  if (all.size() != 1) failOnInput(position, toText("must hold one number, not ", all.size()));
  return all[0];
}

std::vector<Scalar> Node::numbersInput(size_t position) const {
  const auto numbers = knownNumbers(input(position));
  if (!numbers) failOnInput(position, "is known only at run time, but must be a constant");
  return *numbers;
}

Scalar Node::numberInput(size_t position) const {
  const std::vector<Scalar> all = numbersInput(position);
  if (all.size() != 1) failOnInput(position, toText("must hold one number, not ", all.size()));
  return all[0];
}

Integers Node::integersInput(size_t position) const {
  Integers all;
  for (const Scalar& number : numbersInput(position)) all.push_back(number.integer());
  return all;
}

std::optional<std::vector<Expr>> Node::sizes(std::string_view attribute, size_t position) const {
  if (optionalInput(position)) return offsetsInput(position);
  if (!has(attribute)) return std::nullopt;
  const Integers listed = integers(attribute);
  return std::vector<Expr>(listed.begin(), listed.end());
}

std::optional<Integers> Node::axes(size_t position) const {
  if (optionalInput(position)) return integersInput(position);
  return has("axes") ? std::optional(integers("axes")) : std::nullopt;
}

const AttributeProto& Node::attribute(std::string_view name, int type) const {
  const auto found = source_.attributes.find(name);
  if (found == source_.attributes.end()) fail("attribute '", name, "' is missing");
  if (found->second->type() != type)
    fail("attribute '", name, "' has the type ", AttributeProto::AttributeType_Name(found->second->type()),
         ", not ", AttributeProto::AttributeType_Name(type));
  return *found->second;
}

int64_t Node::integer(std::string_view name, std::optional<int64_t> fallback) const {
  return fallback && !has(name) ? *fallback : checked(*this, name, attribute(name, AttributeProto::INT).i());
}

bool Node::flag(std::string_view name, bool fallback) const {
  const int64_t value = integer(name, fallback);
  // Engines disagree on what other numbers mean.
  if (value != 0 && value != 1) fail("attribute '", name, "' must be 0 or 1, not ", value);
  return value == 1;
}

double Node::real(std::string_view name, std::optional<double> fallback) const {
  // A caller may write 2 for 2.0, but a file may not.
  if (source_.file == nullptr && has(name) &&
      source_.attributes.find(name)->second->type() == AttributeProto::INT)
    return static_cast<double>(integer(name));
  return fallback && !has(name) ? *fallback : attribute(name, AttributeProto::FLOAT).f();
}

std::string Node::text(std::string_view name) const { return attribute(name, AttributeProto::STRING).s(); }

std::vector<std::string> Node::texts(std::string_view name) const {
  const auto& listed = attribute(name, AttributeProto::STRINGS).strings();
  return {listed.begin(), listed.end()};
}

std::string_view Node::choice(std::string_view name, std::initializer_list<std::string_view> allowed) const {
  if (!has(name) || text(name).empty()) return *allowed.begin();
  const auto* found = std::ranges::find(allowed, text(name));
  if (found == allowed.end())
    fail("attribute '", name, "' is '", text(name), "', but must be one of ", llvm::join(allowed, ", "));
  return *found;
}

Integers Node::integers(std::string_view name, const std::optional<Integers>& fallback) const {
  if (fallback && !has(name)) return *fallback;
  const auto& listed = attribute(name, AttributeProto::INTS).ints();
  for (const int64_t number : listed) checked(*this, name, number);
  return {listed.begin(), listed.end()};
}

std::vector<float> Node::reals(std::string_view name) const {
  const auto& listed = attribute(name, AttributeProto::FLOATS).floats();
  return {listed.begin(), listed.end()};
}

DType Node::dtype(std::string_view name, std::optional<DType> fallback) const {
  if (fallback && integer(name, 0) == 0) return *fallback;
  return elementType(graph_, integer(name), toText("attribute '", name, "'"));
}

Value Node::tensor(std::string_view name) const {
  const AttributeProto& given = attribute(name, AttributeProto::TENSOR);
  return source_.file->constant(graph_, given.t());
}

Value Node::integerTensor(std::string_view name) const {
  return vectorOf(graph_, DType::i64, integers(name));
}

Value Node::realTensor(std::string_view name) const { return vectorOf(graph_, DType::f32, reals(name)); }

Results Node::subgraph(std::string_view name, const std::vector<Binding>& arguments,
                       const std::optional<Expr>& counter) const {
  return source_.importSubgraph(attribute(name, AttributeProto::GRAPH).g(), arguments, counter);
}

}  // namespace planish::importer
