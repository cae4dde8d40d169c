#include "compiler/onnx/single_operator.h"

#include "compiler/onnx/model_file.h"

namespace planish::importer {
namespace {

using onnx::AttributeProto;

struct AttributeWriter {
  AttributeProto& proto;

  void operator()(int64_t number) const {
    proto.set_type(AttributeProto::INT);
    proto.set_i(number);
  }
  void operator()(double number) const {
    proto.set_type(AttributeProto::FLOAT);
    proto.set_f(static_cast<float>(number));
  }
  void operator()(const std::string& text) const {
    proto.set_type(AttributeProto::STRING);
    proto.set_s(text);
  }
  void operator()(const std::vector<int64_t>& numbers) const {
    proto.set_type(AttributeProto::INTS);
    proto.mutable_ints()->Add(numbers.begin(), numbers.end());
  }
  void operator()(const std::vector<double>& numbers) const {
    proto.set_type(AttributeProto::FLOATS);
    for (const double number : numbers) proto.add_floats(static_cast<float>(number));
  }
};

}  // namespace

std::map<std::string, Attribute> attributesOf(const Node& node) {
  std::map<std::string, Attribute> all;
  for (const auto& [name, proto] : node.attributes()) {
    switch (proto->type()) {
      case AttributeProto::INT: all[name] = proto->i(); break;
      case AttributeProto::FLOAT: all[name] = double{proto->f()}; break;
      case AttributeProto::STRING: all[name] = proto->s(); break;
      case AttributeProto::INTS: all[name] = node.integers(name); break;
      case AttributeProto::FLOATS:
        all[name] = std::vector<double>(proto->floats().begin(), proto->floats().end());
        break;
      default:
        node.fail("attribute '", name, "' is no number, list of numbers or text, as a custom operator needs");
    }
  }
  return all;
}

Values recordOperator(Graph& graph, std::string_view name, const Values& inputs,
                      const std::map<std::string, Attribute>& attributes, int outputs) {
  if (outputs < 1 || outputs > UINT16_MAX) graph.fail("it cannot have ", outputs, " outputs");
  onnx::NodeProto proto;
  proto.set_op_type(std::string(name));
  for (size_t input = 0; input < inputs.size(); ++input) proto.add_input(std::to_string(input));
  for (int output = 0; output < outputs; ++output) proto.add_output(std::to_string(output));
  Node::Source source{proto, kNewestOpset, {inputs.begin(), inputs.end()}};
  for (const auto& [key, value] : attributes) {
    AttributeProto* attribute = proto.add_attribute();
    std::visit(AttributeWriter{*attribute}, value);
    source.attributes[key] = attribute;
  }
  const Node node(graph, std::move(source));
  const auto custom = customOperators().find(name);
  const Results results = custom
                              ? (*custom)(node)
                              : findOperator(graph, name, std::ssize(inputs), node.attributes()).import(node);
  if (std::ssize(results.items) < outputs) graph.fail("it has no output ", results.items.size());
  return tensorsOf(node, llvm::ArrayRef(results.items).take_front(outputs));
}

}  // namespace planish::importer
