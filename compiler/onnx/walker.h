// Walks a model's graphs and functions, and hands each node to its operator's importer.
#pragma once

#include <llvm/ADT/StringMap.h>

#include "compiler/onnx/dependencies.h"
#include "compiler/onnx/import.h"
#include "compiler/onnx/model_file.h"
#include "compiler/onnx/operators.h"

namespace planish::importer {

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

// "node 'NAME' (TYPE)"
std::string titleOf(const onnx::NodeProto& node, const std::string& prefix);

class Walker {
 public:
  // Fails if the model has too many nodes, or nests them too deep.
  Walker(ModelFile& file, Graph& graph, Probe* probe);

  // It has the initializers, and no inputs yet.
  Scope mainScope();
  Binding lookUp(Scope& innermost, const std::string& name);
  void importNodes(Scope& scope, llvm::ArrayRef<const onnx::NodeProto*> nodes);

  // Carries on after a fault, so that one message can list them all.
  void attempt(llvm::function_ref<void()> step);
  void reportFaults() const;

 private:
  void addInitializers(Scope& scope, const onnx::GraphProto& proto);
  Results importBody(Scope& scope, const Repeated<onnx::NodeProto>& nodes, const Names& outputs);
  Results importNode(Scope& scope, const onnx::NodeProto& node);
  Results call(Scope& scope, const onnx::FunctionProto& function, std::vector<Binding> arguments);
  const onnx::FunctionProto* findFunction(const onnx::NodeProto& node) const;
  const Operator& findOperator(const std::string& type, int64_t opset, const onnx::NodeProto& node,
                               const Attributes& attributes) const;
  int64_t countNodes(const Repeated<onnx::NodeProto>& nodes, int depth,
                     std::map<const onnx::FunctionProto*, int64_t>& known) const;

  ModelFile& file_;
  Graph& graph_;
  Probe* probe_;
  // By domain, name and overload.
  std::map<std::array<std::string_view, 3>, const onnx::FunctionProto*> functions_;
  llvm::SetVector<std::string, Names, std::set<std::string>> faults_;
  int64_t nodeCount_ = 0;
};

}  // namespace planish::importer
