// Walks a model's graphs and functions, and hands each node to its operator's importer.
#include "compiler/onnx/import.h"

#include <llvm/ADT/StringExtras.h>
#include <llvm/ADT/StringMap.h>
#include <llvm/ADT/StringSet.h>
#include <llvm/Support/JSON.h>

#include "compiler/onnx/dependencies.h"
#include "compiler/onnx/model_file.h"
#include "compiler/onnx/single_operator.h"
#include "planish/printable.h"

namespace planish::importer {
namespace {

using Shapes = std::map<std::string, std::vector<int64_t>>;

// Functions can call each other without end, or double the graph at each level.
constexpr int kDeepestNesting = 64;
constexpr int64_t kMostNodes = 1'000'000;

void requireWithinLimits(int depth, int64_t nodes) {
  if (depth > kDeepestNesting) fail("functions and subgraphs nest more than ", kDeepestNesting, " deep");
  if (nodes > kMostNodes) fail("the model expands to more than ", kMostNodes, " nodes");
}

// Thrown for a node that reads what a faulty node should have made. It adds nothing to the report.
struct FollowsFromFault {};

// The names of one graph, or of one call of a function.
struct Scope {
  Scope* parent = nullptr;
  int depth = 0;
  int64_t opset = 0;
  Attributes callAttributes;
  std::string nodePrefix;
  std::vector<Expr> loopCounters;
  llvm::StringMap<const onnx::TensorProto*> initializers;
  llvm::StringMap<std::optional<Binding>> values;  // none where a fault was reported
};

bool isDefaultDomain(const std::string& domain) { return domain.empty() || domain == "ai.onnx"; }

std::string nameOf(const onnx::NodeProto& node) { return node.name().empty() ? node.output(0) : node.name(); }

std::string operatorOf(const onnx::NodeProto& node) {
  return (isDefaultDomain(node.domain()) ? "" : node.domain() + ".") + node.op_type();
}

std::string titleOf(const onnx::NodeProto& node, const std::string& prefix) {
  return toText("node '", prefix, nameOf(node), "' (", operatorOf(node), ")");
}

// Callers get these names as C strings, Python strings and JSON.
void requireText(const onnx::ValueInfoProto& port) {
  Names names{port.name()};
  for (const auto& dim : port.type().tensor_type().shape().dim()) names.push_back(dim.dim_param());
  for (const std::string& name : names)
    if (!llvm::json::isUTF8(name) || llvm::is_contained(name, '\0'))
      fail("the name '", printable(name), "' is not UTF-8 text");
}

int64_t defaultOpset(const Repeated<onnx::OperatorSetIdProto>& imports, int64_t fallback) {
  for (const auto& entry : imports) {
    if (!isDefaultDomain(entry.domain())) continue;
    if (entry.version() > kNewestOpset)
      fail("the model uses opset ", entry.version(), ", and the newest supported one is ", kNewestOpset);
    return entry.version();
  }
  return fallback;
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
      : file_(path), options_(options), probe_(probe), graph_(graph) {
    for (const auto& function : file_.model().functions())
      functions_.try_emplace({function.domain(), function.name(), function.overload()}, &function);
    std::map<const onnx::FunctionProto*, int64_t> known;
    countNodes(file_.model().graph().node(), 0, known);
  }

  void importModel() {
    const onnx::GraphProto& main = file_.model().graph();
    if (main.output().empty()) fail("the model has no outputs");
    llvm::for_each(main.input(), requireText);
    llvm::for_each(main.output(), requireText);
    Scope scope{.opset = defaultOpset(file_.model().opset_import(), 0)};
    addInitializers(scope, main);
    nextOfState_ = pairStates(options_.state, namesOf(main.input()), namesOf(main.output()));
    const Names wanted = wantedOutputs(namesOf(main.output()));
    addInputs(scope, main, options_.shapes);
    const Nodes nodes = neededNodes(main.node(), wanted);
    for (const onnx::NodeProto* node : nodes)
      if (probe_) probe_->nodes.push_back(titleOf(*node, ""));
    if (probe_ && probe_->nodeCount) {
      importUpToCut(scope, nodes, wanted);
    } else {
      importNodes(scope, nodes);
      // A name that is listed twice is one entry of the results.
      llvm::StringSet<> missing(llvm::from_range, wanted);
      for (const auto& output : main.output())
        if (missing.erase(output.name())) attempt([&] { addOutput(scope, output); });
    }
    reportFaults();
  }

  Values recordWith(const std::map<std::string, Value>& given, const Names& wanted) {
    const onnx::GraphProto& main = file_.model().graph();
    Scope scope{.opset = defaultOpset(file_.model().opset_import(), 0)};
    addInitializers(scope, main);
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
    importNodes(scope, neededNodes(main.node(), wanted));
    reportFaults();
    Values results;
    for (const std::string& name : wanted) {
      const Binding bound = lookUp(scope, name);
      if (!std::holds_alternative<Value>(bound) || !std::get<Value>(bound))
        fail("'", name, "' is not a tensor");
      results.push_back(std::get<Value>(bound));
    }
    return results;
  }

 private:
  void reportFaults() const {
    if (faults_.size() == 1) fail(faults_.front());
    if (!faults_.empty())
      fail("the model has ", faults_.size(), " problems:\n  ", llvm::join(faults_, "\n  "));
  }

  // Carries on after a fault, so that one message can list them all.
  void attempt(llvm::function_ref<void()> step) {
    try {
      step();
    } catch (const Error& error) {
      faults_.insert(error.what());
    } catch (const FollowsFromFault&) {
      assert(!faults_.empty());
    }
  }

  Names wantedOutputs(const Names& all) const {
    for (const std::string& name :
         llvm::concat<const std::string>(options_.outputs, options_.lastPositionOnly))
      if (!llvm::is_contained(all, name))
        fail("the model has no output '", name, "'. It gives ", llvm::join(all, ", "));
    Names wanted = options_.outputs.empty() ? all : options_.outputs;
    llvm::append_range(wanted, llvm::make_second_range(nextOfState_));
    return wanted;
  }

  void addInitializers(Scope& scope, const onnx::GraphProto& proto) {
    for (const auto& tensor : proto.initializer()) scope.initializers[tensor.name()] = &tensor;
    if (!proto.sparse_initializer().empty())
      graph_.fail("tensor '", proto.sparse_initializer(0).values().name(),
                  "' is sparse, which is not supported");
  }

  void addInputs(Scope& scope, const onnx::GraphProto& main, const Shapes& shapes) {
    Names names;
    for (const auto& input : main.input()) {
      // Some exporters list the weights among the inputs.
      if (scope.initializers.contains(input.name())) continue;
      if (!scope.values.try_emplace(input.name()).second) fail("two inputs are named '", input.name(), "'");
      names.push_back(input.name());
      const auto fixed = shapes.find(input.name());
      attempt([&] {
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
    const Binding bound = lookUp(scope, output.name());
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

  Binding lookUp(Scope& innermost, const std::string& name) {
    if (name.empty()) return Value();
    for (Scope* scope = &innermost; scope; scope = scope->parent) {
      if (const auto found = scope->values.find(name); found != scope->values.end()) {
        if (!found->second) throw FollowsFromFault();
        return *found->second;
      }
      if (const onnx::TensorProto* tensor = scope->initializers.lookup(name)) {
        std::optional<Binding>& slot = scope->values[name];
        return slot.emplace(file_.constant(graph_, *tensor));
      }
    }
    graph_.fail("'", name, "' is not an input, an initializer or the output of a node");
  }

  void importUpToCut(Scope& scope, llvm::ArrayRef<const onnx::NodeProto*> nodes, const Names& wanted) {
    const auto kept = nodes.take_front(*probe_->nodeCount);
    importNodes(scope, kept);
    llvm::StringSet<> read(llvm::from_range, wanted);
    for (const onnx::NodeProto* node : nodes.drop_front(kept.size())) read.insert_range(namesReadBy(*node));
    for (const onnx::NodeProto* node : kept) {
      for (const std::string& name : node->output()) {
        if (!read.contains(name)) continue;
        const Binding bound = lookUp(scope, name);
        if (const auto* value = std::get_if<Value>(&bound); value && *value) graph_.addOutput(name, *value);
      }
    }
  }

  void importNodes(Scope& scope, llvm::ArrayRef<const onnx::NodeProto*> nodes) {
    for (const onnx::NodeProto* node : nodes) {
      // A loop's body may be recorded more than once.
      requireWithinLimits(scope.depth, ++nodeCount_);
      for (const std::string& name : node->output()) scope.values[name].reset();
      attempt([&] {
        std::vector<Binding> results = importNode(scope, *node).items;
        for (const auto [i, name] : llvm::enumerate(node->output())) {
          if (name.empty()) continue;
          if (i >= results.size()) graph_.fail("it has no output ", i, " ('", name, "')");
          if (auto* tensor = std::get_if<Value>(&results[i]); tensor && *tensor) {
            requirePlausibleSize(*tensor);
            *tensor = withShortSizes(*tensor);
          }
          scope.values[name] = results[i];
        }
      });
    }
  }

  Results importBody(Scope& scope, const Repeated<onnx::NodeProto>& nodes, const Names& outputs) {
    importNodes(scope, neededNodes(nodes, outputs));
    std::vector<Binding> results;
    for (const std::string& name : outputs) results.push_back(lookUp(scope, name));
    return results;
  }

  Results importNode(Scope& scope, const onnx::NodeProto& node) {
    const std::string title = titleOf(node, scope.nodePrefix);
    graph_.beginNode(title);

    Attributes attributes;
    for (const auto& attribute : node.attribute()) {
      if (attribute.ref_attr_name().empty())
        attributes[attribute.name()] = &attribute;
      else if (scope.callAttributes.contains(attribute.ref_attr_name()))
        attributes[attribute.name()] = scope.callAttributes[attribute.ref_attr_name()];
    }
    const onnx::FunctionProto* function = findFunction(node);
    const auto custom = customOperators().find(operatorOf(node));
    const Operator* row =
        function || custom ? nullptr : &findOperator(operatorOf(node), scope.opset, node, attributes);
    onnx::AttributeProto seed;
    if (probe_ && row && llvm::is_contained(llvm::split(row->attributes, ' '), "seed") &&
        attributes.try_emplace("seed", &seed).second) {
      probe_->hasUnseededNodes = true;
      seed.set_type(node.op_type() == "Dropout" ? onnx::AttributeProto::INT : onnx::AttributeProto::FLOAT);
      seed.set_i(probe_->seed + nodeCount_);
      seed.set_f(static_cast<float>(seed.i()));
    }
    std::vector<Binding> inputs;
    for (const std::string& input : node.input()) inputs.push_back(lookUp(scope, input));
    if (function) {
      Scope inner{nullptr,
                  scope.depth + 1,
                  defaultOpset(function->opset_import(), scope.opset),
                  attributes,
                  scope.nodePrefix + nameOf(node) + "/",
                  scope.loopCounters};
      return call(inner, *function, inputs);
    }
    const auto importSubgraph = [&](const onnx::GraphProto& body, const std::vector<Binding>& arguments,
                                    const std::optional<Expr>& counter) {
      Scope inner{&scope,           scope.depth + 1,   scope.opset, scope.callAttributes,
                  scope.nodePrefix, scope.loopCounters};
      if (counter) inner.loopCounters.push_back(*counter);
      addInitializers(inner, body);
      if (std::ssize(arguments) > body.input_size())
        graph_.fail("its body takes ", body.input_size(), " inputs, not ", arguments.size());
      for (const auto [input, argument] : llvm::zip(body.input(), arguments))
        inner.values[input.name()] = argument;
      Results results = importBody(inner, body.node(), namesOf(body.output()));
      graph_.beginNode(title);
      return results;
    };
    const Node seen(graph_,
                    {node, scope.opset, inputs, attributes, &file_, scope.loopCounters, importSubgraph});
    return custom ? (*custom)(seen) : row->import(seen);
  }

  const onnx::FunctionProto* findFunction(const onnx::NodeProto& node) const {
    const auto found = functions_.find({node.domain(), node.op_type(), node.overload()});
    return found == functions_.end() ? nullptr : found->second;
  }

  // With calls expanded. This refuses at once what the import would take minutes to.
  int64_t countNodes(const Repeated<onnx::NodeProto>& nodes, int depth,
                     std::map<const onnx::FunctionProto*, int64_t>& known) const {
    if (nodes.empty()) return 0;
    requireWithinLimits(depth, nodes.size());
    int64_t count = nodes.size();
    for (const onnx::NodeProto& node : nodes) {
      for (const auto& attribute : node.attribute())
        count += countNodes(attribute.g().node(), depth + 1, known);
      if (const onnx::FunctionProto* function = findFunction(node)) {
        if (!known.contains(function))
          known.emplace(function, countNodes(function->node(), depth + 1, known));
        count += known[function];
      }
      requireWithinLimits(depth, count);
    }
    return count;
  }

  const Operator& findOperator(const std::string& type, int64_t opset, const onnx::NodeProto& node,
                               const Attributes& attributes) const {
    const Operator& row = importer::findOperator(graph_, type, node.input_size(), attributes);
    if (isDefaultDomain(node.domain()) && opset < row.firstOpset)
      graph_.fail("this operator is supported from opset ", row.firstOpset, ", and the model uses opset ",
                  opset);
    return row;
  }

  Results call(Scope& scope, const onnx::FunctionProto& function, std::vector<Binding> arguments) {
    if (std::ssize(arguments) > function.input_size())
      graph_.fail("it has ", arguments.size(), " inputs, but takes at most ", function.input_size());
    arguments.resize(function.input_size());
    for (const auto [name, argument] : llvm::zip(function.input(), arguments)) scope.values[name] = argument;
    for (const auto& fallback : function.attribute_proto())
      scope.callAttributes.try_emplace(fallback.name(), &fallback);
    return importBody(scope, function.node(), {function.output().begin(), function.output().end()});
  }

  ModelFile file_;
  const CompileOptions& options_;
  Probe* probe_;
  Graph& graph_;
  // By domain, name and overload.
  std::map<std::array<std::string_view, 3>, const onnx::FunctionProto*> functions_;
  std::map<std::string, std::string> nextOfState_;
  llvm::SetVector<std::string, Names, std::set<std::string>> faults_;
  int64_t nodeCount_ = 0;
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
