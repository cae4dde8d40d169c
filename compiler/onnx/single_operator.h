// Records one ONNX operator that no file holds, for the front ends that borrow its mathematics.
#pragma once

#include "compiler/onnx/operators.h"
#include "planish/operations.h"

namespace planish::importer {

// An input that is omitted is null.
Values recordOperator(Graph& graph, std::string_view name, const Values& inputs,
                      const std::map<std::string, Attribute>& attributes, int outputs);

}  // namespace planish::importer
