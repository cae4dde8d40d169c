// Where recorded functions and ONNX operators meet: each may define the other.
#pragma once

#include "compiler/onnx/operators.h"
#include "planish/operations.h"
#include "runtime/registry.h"

namespace planish::importer {

using CustomOperator = std::function<Results(const Node&)>;
inline Registry<CustomOperator>& customOperators() { return Registry<CustomOperator>::instance(); }
// Fails for one that is a tensor, a graph or a list of texts.
std::map<std::string, Attribute> attributesOf(const Node& node);

// Records an operator that no file holds. An input that is omitted is null.
Values recordOperator(Graph& graph, std::string_view name, const Values& inputs,
                      const std::map<std::string, Attribute>& attributes, int outputs);

}  // namespace planish::importer
