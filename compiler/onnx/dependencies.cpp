#include "compiler/onnx/dependencies.h"

#include <llvm/ADT/StringMap.h>
#include <llvm/ADT/StringSet.h>

namespace planish::importer {

Names namesOf(const Repeated<onnx::ValueInfoProto>& values) {
  Names names;
  for (const auto& value : values) names.push_back(value.name());
  return names;
}

Names namesReadBy(const onnx::NodeProto& node) {
  Names names(node.input().begin(), node.input().end());
  for (const auto& attribute : node.attribute()) {
    llvm::StringSet<> local;
    Names inner = namesOf(attribute.g().output());
    for (const auto& input : attribute.g().input()) local.insert(input.name());
    for (const auto& tensor : attribute.g().initializer()) local.insert(tensor.name());
    for (const auto& innerNode : attribute.g().node()) {
      local.insert_range(innerNode.output());
      llvm::append_range(inner, namesReadBy(innerNode));
    }
    llvm::copy_if(inner, std::back_inserter(names), [&](const auto& name) { return !local.contains(name); });
  }
  return names;
}

bool usesOperator(const Repeated<onnx::NodeProto>& nodes, std::string_view type) {
  const auto inSubgraph = [&](const auto& attribute) { return usesOperator(attribute.g().node(), type); };
  return llvm::any_of(nodes, [&](const auto& node) {
    return node.op_type() == type || llvm::any_of(node.attribute(), inSubgraph);
  });
}

Nodes neededNodes(const Repeated<onnx::NodeProto>& nodes, const Names& outputs) {
  llvm::StringMap<int> producers;
  for (int i = 0; i < nodes.size(); ++i)
    for (const std::string& name : nodes[i].output())
      if (!name.empty() && !producers.try_emplace(name, i).second) fail("two nodes make '", name, "'");

  // By node: those that read it, and how many of its own inputs are still to come.
  std::map<int, std::vector<int>> readers;
  std::vector<int> waiting(nodes.size());
  std::vector<int> unvisited;
  const auto need = [&](const Names& names, std::optional<int> reader) {
    for (const std::string& name : names) {
      const auto producer = producers.find(name);
      if (producer == producers.end()) continue;
      if (readers.try_emplace(producer->second).second) unvisited.push_back(producer->second);
      if (!reader) continue;
      readers[producer->second].push_back(*reader);
      ++waiting[*reader];
    }
  };
  need(outputs, std::nullopt);
  std::set<int> ready;
  while (!unvisited.empty()) {
    const int i = unvisited.back();
    unvisited.pop_back();
    need(namesReadBy(nodes[i]), i);
    if (waiting[i] == 0) ready.insert(i);
  }
  Nodes order;
  while (!ready.empty()) {
    const int i = ready.extract(ready.begin()).value();
    order.push_back(&nodes[i]);
    for (const int reader : readers[i])
      if (--waiting[reader] == 0) ready.insert(reader);
  }
  for (int i = 0; i < nodes.size(); ++i)
    if (waiting[i] != 0) fail("the graph has a cycle on the way to '", nodes[i].output(0), "'");
  return order;
}

}  // namespace planish::importer
