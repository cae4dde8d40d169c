// A changed byte seldom leaves a model that parses, so most mutations change one of its fields instead.
#include <llvm/ADT/StringExtras.h>

#include <random>

#include "compiler/onnx/model_file.h"
#include "compiler/onnx/operators.h"

extern "C" size_t LLVMFuzzerMutate(char* data, size_t size, size_t mostBytes);  // NOLINT: libFuzzer's name

namespace planish {
namespace {

constexpr auto kNumbers = std::to_array<int64_t>({0, 0, 1, 1, 2, 3, 4, 7, 64, -1, -1, -2, -5, 70'000,
                                                  INT32_MAX, INT32_MIN, 1LL << 40, INT64_MAX, INT64_MIN});
constexpr auto kReals = std::to_array<float>({0, 0.5, 1, -1, 3, 1e-30, 1e30, INFINITY, NAN});

class Mutator {
 public:
  explicit Mutator(unsigned seed) : random_(seed) {}

  int below(int end) { return static_cast<int>(random_() % end); }

  void change(onnx::GraphProto& graph) {
    const int choice = below(10);
    if (choice < 2 && graph.input_size() > 0)
      change(*pick(*graph.mutable_input()).mutable_type()->mutable_tensor_type());
    else if (choice < 5 && graph.initializer_size() > 0)
      change(pick(*graph.mutable_initializer()));
    else if (graph.node_size() > 0)
      change(pick(*graph.mutable_node()), graph);
  }

 private:
  template <class Range>
  auto pick(Range& items) -> decltype(*items.begin()) {
    return *std::next(items.begin(), below(static_cast<int>(items.size())));
  }

  int anyType() { return below(onnx::TensorProto::DataType_ARRAYSIZE); }

  // Adds an item, drops one, or sets one.
  template <class List, class Set>
  void changeList(List& items, const Set& set) {
    if (items.empty() || below(4) == 0) return set(*items.Add());
    below(4) == 0 ? items.RemoveLast() : set(pick(items));
  }

  void change(onnx::TypeProto::Tensor& type) {
    if (below(4) == 0) return type.set_elem_type(anyType());
    changeList(*type.mutable_shape()->mutable_dim(), [&](onnx::TensorShapeProto::Dimension& size) {
      below(4) == 0 ? size.clear_value() : size.set_dim_value(pick(kNumbers));
    });
  }

  void change(onnx::TensorProto& tensor) {
    std::string& bytes = *tensor.mutable_raw_data();
    const auto setOne = [&](auto number) {
      if (const int count = static_cast<int>(bytes.size() / sizeof number); count > 0)
        std::memcpy(&bytes[below(count) * sizeof number], &number, sizeof number);
    };
    if (below(3) != 0)
      return tensor.data_type() == onnx::TensorProto::FLOAT ? setOne(pick(kReals)) : setOne(pick(kNumbers));
    if (below(3) == 0)
      tensor.set_data_type(anyType());
    else
      changeList(*tensor.mutable_dims(), [&](int64_t& size) { size = below(5); });
    size_t size = bitWidth(dtypeFromNumber(tensor.data_type()).value_or(DType::u8));
    for (const int64_t each : tensor.dims()) size *= each;
    bytes.resize(std::min<size_t>(llvm::divideCeil(size, 8), 4096));
  }

  void change(onnx::AttributeProto& attribute) {
    if (attribute.has_g()) return change(*attribute.mutable_g());
    if (attribute.has_t()) return change(*attribute.mutable_t());
    attribute.set_i(pick(kNumbers));
    attribute.set_f(pick(kReals));
    changeList(*attribute.mutable_ints(), [&](int64_t& number) { number = pick(kNumbers); });
  }

  void change(onnx::NodeProto& node, const onnx::GraphProto& graph) {
    using onnx::AttributeProto;
    const auto& table = importer::operatorTable();
    switch (below(8)) {
      case 0: {
        const auto [domain, type] = llvm::StringRef(pick(table).first).rsplit('.');
        node.set_domain(type.empty() ? "" : domain.str());
        node.set_op_type((type.empty() ? domain : type).str());
        return node.clear_attribute();
      }
      case 1:
      case 2: {
        std::vector<std::string> names{""};
        for (const auto& input : graph.input()) names.push_back(input.name());
        for (const auto& tensor : graph.initializer()) names.push_back(tensor.name());
        for (const auto& other : graph.node()) llvm::append_range(names, other.output());
        return changeList(*node.mutable_input(), [&](std::string& name) { name = pick(names); });
      }
      case 3: return changeList(*node.mutable_output(), [&](std::string& name) { name += 'o'; });
      case 4:
        if (const auto row = table.find(node.domain() + (node.domain().empty() ? "" : ".") + node.op_type());
            row != table.end()) {
          const auto names = llvm::to_vector(llvm::split(row->second.attributes, ' '));
          constexpr std::array kTypes{AttributeProto::INT, AttributeProto::INTS, AttributeProto::FLOAT};
          AttributeProto& added = *node.add_attribute();
          added.set_name(pick(names).str());
          added.set_type(pick(kTypes));
          change(added);
        }
        return;
      default:
        if (node.attribute_size() > 0) change(pick(*node.mutable_attribute()));
    }
  }

  std::mt19937 random_;
};

}  // namespace
}  // namespace planish

// NOLINTNEXTLINE: libFuzzer's name
extern "C" size_t LLVMFuzzerCustomMutator(char* data, size_t size, size_t mostBytes, unsigned seed) {
  planish::Mutator mutator(seed);
  onnx::ModelProto model;
  if (mutator.below(8) == 0 || !model.ParseFromArray(data, static_cast<int>(size)))
    return LLVMFuzzerMutate(data, size, mostBytes);
  mutator.change(*model.mutable_graph());
  return model.SerializeToArray(data, static_cast<int>(mostBytes)) ? model.ByteSizeLong() : size;
}
