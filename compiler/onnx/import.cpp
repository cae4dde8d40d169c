// Gives a graph the model's inputs, outputs and states. The walker records what lies between them.
#include "compiler/onnx/import.h"

#include <llvm/ADT/StringExtras.h>
#include <llvm/ADT/StringSet.h>
#include <llvm/Support/JSON.h>

#include "compiler/onnx/walker.h"
#include "planish/printable.h"

namespace planish::importer {
namespace {

using Shapes = std::map<std::string, std::vector<int64_t>>;

// Callers get these names as C strings, Python strings and JSON.
void requireText(const onnx::ValueInfoProto& port) {
  Names names{port.name()};
  for (const auto& dim : port.type().tensor_type().shape().dim()) names.push_back(dim.dim_param());
  for (const std::string& name : names)
    if (!llvm::json::isUTF8(name) || llvm::is_contained(name, '\0'))
      fail("the name '", printable(name), "' is not UTF-8 text");
}

// From the inputs that `patterns` match to their outputs.
std::map<std::string, std::string> pairStates(const std::map<std::string, std::string>& patterns,
                                              const Names& inputs, const Names& outputs) {
  std::map<std::string, std::string> pairs;
  for (const auto& [inputPattern, outputPattern] : patterns) {
    const auto [before, after] = llvm::StringRef(inputPattern).split('*');
    const auto [outputBefore, outputAfter] = llvm::StringRef(outputPattern).split('*');
    const size_t count = pairs.size();
    for (const std::string& input : inputs) {
      llvm::StringRef middle = input;
      if (!middle.consume_front(before) || !middle.consume_back(after) ||
          (before == inputPattern && !middle.empty()))
        continue;
      const std::string& output = pairs[input] = (outputBefore + middle + outputAfter).str();
      if (!llvm::is_contained(outputs, output))
        fail("state '", input, "' is to come from '", output, "', which is not an output");
    }
    if (pairs.size() == count)
      fail("no input matches the state '", inputPattern, "'. The inputs are: ", llvm::join(inputs, ", "));
  }
  return pairs;
}

class Importer {
 public:
  Importer(const std::filesystem::path& path, const CompileOptions& options, Probe* probe, Graph& graph)
      : file_(path), options_(options), probe_(probe), graph_(graph), walker_(file_, graph, probe) {}

  void importModel() {
    const onnx::GraphProto& main = file_.model().graph();
    if (main.output().empty()) fail("the model has no outputs");
    llvm::for_each(main.input(), requireText);
    llvm::for_each(main.output(), requireText);
    Scope scope = walker_.mainScope();
    nextOfState_ = pairStates(options_.state, namesOf(main.input()), namesOf(main.output()));
    const Names wanted = wantedOutputs(namesOf(main.output()));
    addInputs(scope, main, options_.shapes);
    const Nodes nodes = neededNodes(main.node(), wanted);
    for (const onnx::NodeProto* node : nodes)
      if (probe_) probe_->nodes.push_back(titleOf(*node, ""));
    if (probe_ && probe_->nodeCount) {
      importUpToCut(scope, nodes, wanted);
    } else {
      walker_.importNodes(scope, nodes);
      // A name that is listed twice is one entry of the results.
      llvm::StringSet<> missing(llvm::from_range, wanted);
      for (const auto& output : main.output())
        if (missing.erase(output.name())) walker_.attempt([&] { addOutput(scope, output); });
    }
    walker_.reportFaults();
  }

  Values recordWith(const std::map<std::string, Value>& given, const Names& wanted) {
    const onnx::GraphProto& main = file_.model().graph();
    Scope scope = walker_.mainScope();
    for (const auto& [name, value] : given) {
      const auto input =
          llvm::find_if(main.input(), [&](const auto& declared) { return declared.name() == name; });
      const std::string subject = toText("'", name, "'");
      if (const onnx::TensorProto* tensor = scope.initializers.lookup(name)) {
        requireShape(value, {tensor->dims().begin(), tensor->dims().end()}, subject);
      } else if (input == main.input().end()) {
        fail(subject, " is neither an input nor an initializer of the model");
      } else if (const auto& type = input->type().tensor_type();
                 type.has_shape() && type.shape().dim_size() != value.rank()) {
        fail(subject, " must have ", type.shape().dim_size(), " axes, not ", value.rank());
      }
      scope.values[name] = value;
    }
    walker_.importNodes(scope, neededNodes(main.node(), wanted));
    walker_.reportFaults();
    Values results;
    for (const std::string& name : wanted) {
      const Binding bound = walker_.lookUp(scope, name);
      if (!std::holds_alternative<Value>(bound) || !std::get<Value>(bound))
        fail("'", name, "' is not a tensor");
      results.push_back(std::get<Value>(bound));
    }
    return results;
  }

 private:
  Names wantedOutputs(const Names& all) const {
    for (const std::string& name :
         llvm::concat<const std::string>(options_.outputs, options_.lastPositionOnly))
      if (!llvm::is_contained(all, name))
        fail("the model has no output '", name, "'. It gives ", llvm::join(all, ", "));
    Names wanted = options_.outputs.empty() ? all : options_.outputs;
    llvm::append_range(wanted, llvm::make_second_range(nextOfState_));
    return wanted;
  }

  void addInputs(Scope& scope, const onnx::GraphProto& main, const Shapes& shapes) {
    Names names;
    for (const auto& input : main.input()) {
      // Some exporters list the weights among the inputs.
      if (scope.initializers.contains(input.name())) continue;
      if (!scope.values.try_emplace(input.name()).second) fail("two inputs are named '", input.name(), "'");
      names.push_back(input.name());
      const auto fixed = shapes.find(input.name());
      walker_.attempt([&] {
        graph_.beginNode("");
        const Value x = addInput(input, fixed == shapes.end() ? nullptr : &fixed->second);
        graph_.beginNode(toText("input '", input.name(), "'"));
        requirePlausibleSize(x);
        scope.values[input.name()] = x;
      });
    }
    for (const auto& [name, shape] : shapes)
      if (!llvm::is_contained(names, name))
        fail("a shape is given for '", name,
             "', which is not an input. The inputs are: ", llvm::join(names, ", "));
  }

  Value addInput(const onnx::ValueInfoProto& input, const Integers* fixed) {
    const std::string subject = toText("input '", input.name(), "'");
    if (!input.type().has_tensor_type()) fail(subject, " is not a tensor, which is not supported");
    const auto& type = input.type().tensor_type();
    const DType dtype = elementType(graph_, type.elem_type(), subject);
    if (!type.has_shape() && !fixed) fail(subject, " has no shape in the model, so one must be given");
    std::vector<Dimension> dimensions;
    for (const auto& dim : type.shape().dim()) {
      // Some exporters write -1 for an unknown size.
      const bool known = dim.has_dim_value() && dim.dim_value() >= 0;
      dimensions.push_back({known ? std::optional(dim.dim_value()) : std::nullopt, dim.dim_param()});
    }
    if (!fixed) return declare(input.name(), dtype, dimensions);

    const std::string what =
        toText(subject, " cannot have the shape ", str(Shape(fixed->begin(), fixed->end())));
    if (!type.has_shape()) dimensions.resize(fixed->size());
    if (dimensions.size() != fixed->size()) fail(what, ": it has ", dimensions.size(), " axes");
    for (const auto [axis, dimension, size] : llvm::enumerate(dimensions, *fixed)) {
      if (size == -1) continue;
      if (dimension.size.value_or(size) != size)
        fail(what, ": the model fixes axis ", axis, " at ", *dimension.size);
      dimension.size = size;
    }
    return declare(input.name(), dtype, dimensions);
  }

  Value declare(const std::string& name, DType dtype, std::span<const Dimension> dimensions) {
    return nextOfState_.contains(name) ? graph_.addState(name, dtype, dimensions)
                                       : graph_.addInput(name, dtype, dimensions);
  }

  void addOutput(Scope& scope, const onnx::ValueInfoProto& output) {
    graph_.beginNode(toText("output '", output.name(), "'"));
    const Binding bound = walker_.lookUp(scope, output.name());
    const auto* value = std::get_if<Value>(&bound);
    if (!value || !*value) graph_.fail("only tensors are supported as outputs");
    bool isState = false;
    for (const auto [number, state] : llvm::enumerate(graph_.states())) {
      if (nextOfState_[state.name] != output.name()) continue;
      graph_.store(static_cast<int>(number), *value);
      isState = true;
    }
    if (isState) return;
    Names axisNames;
    for (const auto& dim : output.type().tensor_type().shape().dim()) axisNames.push_back(dim.dim_param());
    Value wanted = *value;
    if (llvm::is_contained(options_.lastPositionOnly, output.name())) {
      graph_.requireAtMost(1, wanted.size(1), "it has no last position");
      wanted = slice(wanted, 1, wanted.size(1) - 1, 1);
    }
    graph_.addOutput(output.name(), wanted, axisNames);
  }

  void importUpToCut(Scope& scope, llvm::ArrayRef<const onnx::NodeProto*> nodes, const Names& wanted) {
    const auto kept = nodes.take_front(*probe_->nodeCount);
    walker_.importNodes(scope, kept);
    llvm::StringSet<> read(llvm::from_range, wanted);
    for (const onnx::NodeProto* node : nodes.drop_front(kept.size())) read.insert_range(namesReadBy(*node));
    for (const onnx::NodeProto* node : kept) {
      for (const std::string& name : node->output()) {
        if (!read.contains(name)) continue;
        const Binding bound = walker_.lookUp(scope, name);
        if (const auto* value = std::get_if<Value>(&bound); value && *value) graph_.addOutput(name, *value);
      }
    }
  }

  ModelFile file_;
  const CompileOptions& options_;
  Probe* probe_;
  Graph& graph_;
  Walker walker_;
  std::map<std::string, std::string> nextOfState_;
};

}  // namespace
}  // namespace planish::importer

std::unique_ptr<planish::ir::Graph> planish::importOnnx(const std::filesystem::path& path,
                                                        const CompileOptions& options, Probe* probe) {
  auto graph = std::make_unique<ir::Graph>();
  importer::Importer(path, options, probe, *graph).importModel();
  return graph;
}

std::vector<planish::ir::Value> planish::recordOnnx(ir::Graph& graph, const std::filesystem::path& path,
                                                    const std::map<std::string, ir::Value>& given,
                                                    const std::vector<std::string>& wanted) {
  return importer::Importer(path, {}, nullptr, graph).recordWith(given, wanted);
}
