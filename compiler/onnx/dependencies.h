// What each of a graph's nodes reads, and an order in which they can run.
#pragma once

#include "compiler/onnx/model_file.h"

namespace planish::importer {

template <class T>
using Repeated = google::protobuf::RepeatedPtrField<T>;
using Names = std::vector<std::string>;
using Nodes = std::vector<const onnx::NodeProto*>;

Names namesOf(const Repeated<onnx::ValueInfoProto>& values);
// With those that its subgraphs read.
Names namesReadBy(const onnx::NodeProto& node);
// The nodes that `outputs` need, each after those that it reads, and otherwise in the file's order.
Nodes neededNodes(const Repeated<onnx::NodeProto>& nodes, const Names& outputs);
// Subgraphs count too.
bool usesOperator(const Repeated<onnx::NodeProto>& nodes, std::string_view type);

}  // namespace planish::importer
