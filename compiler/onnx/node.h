// What an operator's importer sees of its node: inputs, attributes, and which outputs are wanted.
#pragma once

#include <map>

#include "compiler/onnx/padded_sequence.h"

namespace onnx {
class AttributeProto;
class GraphProto;
class NodeProto;
}  // namespace onnx

namespace planish::importer {

using namespace ir;  // NOLINT(*-using-namespace): importers are written in the builder's words

using ir::Shape;  // not the runtime's

class ModelFile;
using Integers = std::vector<int64_t>;

// What a name in the model stands for: a tensor, which is null for an omitted input, or a sequence of them.
using Sequence = std::vector<Value>;
using Binding = std::variant<Value, Sequence, PaddedSequence>;

// One for each output. Those that are not wanted may be null or missing.
struct Results {
  // NOLINTBEGIN(*-explicit-*)
  Results(Value only) : items{only} {}
  Results(std::vector<Binding> all) : items(std::move(all)) {}
  // NOLINTEND(*-explicit-*)
  Results(std::initializer_list<Binding> all) : items(all) {}
  std::vector<Binding> items;
};

using Attributes = std::map<std::string, const onnx::AttributeProto*, std::less<>>;

class Node {
 public:
  struct Source {
    const onnx::NodeProto& proto;
    int64_t opset;
    std::vector<Binding> inputs;
    Attributes attributes;
    ModelFile* file;  // null where no attribute is a tensor or a graph
    std::vector<Expr> loopCounters;
    std::function<Results(const onnx::GraphProto&, const std::vector<Binding>&, const std::optional<Expr>&)>
        importSubgraph;
  };
  Node(Graph& graph, Source source) : graph_(graph), source_(std::move(source)) {}

  Graph& graph() const { return graph_; }
  int64_t opset() const { return source_.opset; }
  template <class... Parts>
  [[noreturn]] void fail(const Parts&... parts) const {
    graph_.fail(parts...);
  }
  const std::string& type() const;
  // Of the loops around it, outermost first.
  const std::vector<Expr>& loopCounters() const { return source_.loopCounters; }
  // Whether any node of the model has this operator.
  bool modelUses(std::string_view type) const;
  int outputCount() const;
  const std::string& outputName(int position) const;
  bool wantsOutput(int position) const;

  // ---- Inputs

  Value input(size_t position) const;
  // Fails unless it has this many axes.
  Value input(size_t position, int leastRank, int mostRank = INT_MAX) const;
  // Null if omitted.
  Value optionalInput(size_t position) const;
  // At least one.
  std::vector<Value> inputs() const;
  size_t inputCount() const { return source_.inputs.size(); }
  const std::string& inputName(size_t position) const;
  bool hasInput(size_t position) const;
  const Binding& binding(size_t position) const;
  const Sequence& sequence(size_t position) const;

  // Integers, which are read at run time if need be. Sizes cannot be negative, and offsets can. The singular
  // forms demand exactly one element.
  Shape sizesInput(size_t position) const;
  Expr sizeInput(size_t position) const;
  std::vector<Expr> offsetsInput(size_t position) const;
  // Offsets may be as large as their type allows. Fails if one is beyond any tensor's size.
  std::vector<Expr> plausible(std::vector<Expr> sizes) const;
  // These fail unless the input is a constant.
  std::vector<Scalar> numbersInput(size_t position) const;
  Scalar numberInput(size_t position) const;
  Integers integersInput(size_t position) const;
  // A list that older opsets give as an attribute and newer ones as an input.
  std::optional<std::vector<Expr>> sizes(std::string_view attribute, size_t position) const;
  std::optional<Integers> axes(size_t position) const;

  // ---- Attributes. One without a fallback is required.

  const Attributes& attributes() const { return source_.attributes; }
  bool has(std::string_view name) const { return source_.attributes.contains(name); }
  int64_t integer(std::string_view name, std::optional<int64_t> fallback = {}) const;
  bool flag(std::string_view name, bool fallback = false) const;
  double real(std::string_view name, std::optional<double> fallback = {}) const;
  std::string text(std::string_view name) const;
  std::vector<std::string> texts(std::string_view name) const;
  // One of `allowed`, whose first is the default.
  std::string_view choice(std::string_view name, std::initializer_list<std::string_view> allowed) const;
  Integers integers(std::string_view name, const std::optional<Integers>& fallback = {}) const;
  std::vector<float> reals(std::string_view name) const;
  DType dtype(std::string_view name, std::optional<DType> fallback = {}) const;
  Value tensor(std::string_view name) const;
  // A list as a vector of int64, or of float32.
  Value integerTensor(std::string_view name) const;
  Value realTensor(std::string_view name) const;
  // Records the nodes of a graph attribute, which has a `counter` if it is a loop's body.
  Results subgraph(std::string_view name, const std::vector<Binding>& arguments = {},
                   const std::optional<Expr>& counter = {}) const;

 private:
  const onnx::AttributeProto& attribute(std::string_view name, int type) const;
  Value integerInput(size_t position) const;
  [[noreturn]] void failOnInput(size_t position, const std::string& problem) const;

  Graph& graph_;
  Source source_;
};

}  // namespace planish::importer
