#include "compiler/onnx/walker.h"

#include <llvm/ADT/StringExtras.h>

#include "compiler/onnx/single_operator.h"

namespace planish::importer {
namespace {

// Functions can call each other without end, or double the graph at each level.
constexpr int kDeepestNesting = 64;
constexpr int64_t kMostNodes = 1'000'000;

void requireWithinLimits(int depth, int64_t nodes) {
  if (depth > kDeepestNesting) fail("functions and subgraphs nest more than ", kDeepestNesting, " deep");
  if (nodes > kMostNodes) fail("the model expands to more than ", kMostNodes, " nodes");
}

// Thrown for a node that reads what a faulty node should have made. It adds nothing to the report.
struct FollowsFromFault {};

bool isDefaultDomain(const std::string& domain) { return domain.empty() || domain == "ai.onnx"; }

std::string nameOf(const onnx::NodeProto& node) { return node.name().empty() ? node.output(0) : node.name(); }

std::string operatorOf(const onnx::NodeProto& node) {
  return (isDefaultDomain(node.domain()) ? "" : node.domain() + ".") + node.op_type();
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

}  // namespace

std::string titleOf(const onnx::NodeProto& node, const std::string& prefix) {
  return toText("node '", prefix, nameOf(node), "' (", operatorOf(node), ")");
}

Walker::Walker(ModelFile& file, Graph& graph, Probe* probe) : file_(file), graph_(graph), probe_(probe) {
  for (const auto& function : file_.model().functions())
    functions_.try_emplace({function.domain(), function.name(), function.overload()}, &function);
  std::map<const onnx::FunctionProto*, int64_t> known;
  countNodes(file_.model().graph().node(), 0, known);
}

Scope Walker::mainScope() {
  Scope scope{.opset = defaultOpset(file_.model().opset_import(), 0)};
  addInitializers(scope, file_.model().graph());
  return scope;
}

void Walker::reportFaults() const {
  if (faults_.size() == 1) fail(faults_.front());
  if (!faults_.empty()) fail("the model has ", faults_.size(), " problems:\n  ", llvm::join(faults_, "\n  "));
}

void Walker::attempt(llvm::function_ref<void()> step) {
  try {
    step();
  } catch (const Error& error) {
    faults_.insert(error.what());
  } catch (const FollowsFromFault&) {
    assert(!faults_.empty());
  }
}

void Walker::addInitializers(Scope& scope, const onnx::GraphProto& proto) {
  for (const auto& tensor : proto.initializer()) scope.initializers[tensor.name()] = &tensor;
  if (!proto.sparse_initializer().empty())
    graph_.fail("tensor '", proto.sparse_initializer(0).values().name(),
                "' is sparse, which is not supported");
}

Binding Walker::lookUp(Scope& innermost, const std::string& name) {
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

void Walker::importNodes(Scope& scope, llvm::ArrayRef<const onnx::NodeProto*> nodes) {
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

Results Walker::importBody(Scope& scope, const Repeated<onnx::NodeProto>& nodes, const Names& outputs) {
  importNodes(scope, neededNodes(nodes, outputs));
  std::vector<Binding> results;
  for (const std::string& name : outputs) results.push_back(lookUp(scope, name));
  return results;
}

Results Walker::importNode(Scope& scope, const onnx::NodeProto& node) {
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

const onnx::FunctionProto* Walker::findFunction(const onnx::NodeProto& node) const {
  const auto found = functions_.find({node.domain(), node.op_type(), node.overload()});
  return found == functions_.end() ? nullptr : found->second;
}

// With calls expanded. This refuses at once what the import would take minutes to.
int64_t Walker::countNodes(const Repeated<onnx::NodeProto>& nodes, int depth,
                           std::map<const onnx::FunctionProto*, int64_t>& known) const {
  if (nodes.empty()) return 0;
  requireWithinLimits(depth, nodes.size());
  int64_t count = nodes.size();
  for (const onnx::NodeProto& node : nodes) {
    for (const auto& attribute : node.attribute())
      count += countNodes(attribute.g().node(), depth + 1, known);
    if (const onnx::FunctionProto* function = findFunction(node)) {
      if (!known.contains(function)) known.emplace(function, countNodes(function->node(), depth + 1, known));
      count += known[function];
    }
    requireWithinLimits(depth, count);
  }
  return count;
}

const Operator& Walker::findOperator(const std::string& type, int64_t opset, const onnx::NodeProto& node,
                                     const Attributes& attributes) const {
  const Operator& row = importer::findOperator(graph_, type, node.input_size(), attributes);
  if (isDefaultDomain(node.domain()) && opset < row.firstOpset)
    graph_.fail("this operator is supported from opset ", row.firstOpset, ", and the model uses opset ",
                opset);
  return row;
}

Results Walker::call(Scope& scope, const onnx::FunctionProto& function, std::vector<Binding> arguments) {
  if (std::ssize(arguments) > function.input_size())
    graph_.fail("it has ", arguments.size(), " inputs, but takes at most ", function.input_size());
  arguments.resize(function.input_size());
  for (const auto [name, argument] : llvm::zip(function.input(), arguments)) scope.values[name] = argument;
  for (const auto& fallback : function.attribute_proto())
    scope.callAttributes.try_emplace(fallback.name(), &fallback);
  return importBody(scope, function.node(), {function.output().begin(), function.output().end()});
}

}  // namespace planish::importer
