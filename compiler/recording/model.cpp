#include "planish/model.h"

#include "compiler/onnx/import.h"
#include "compiler/onnx/model_file.h"
#include "compiler/recording/recorder.h"
#include "planish/jit.h"

namespace planish {
namespace {

// The inputs from this one on are settings or statistics.
int firstSetting(const std::string& type) {
  if (type == "BatchNormalization") return 3;
  const bool hasSettings = llvm::is_contained(
      {"Clip", "DequantizeLinear", "Dropout", "Pad", "Pow", "QuantizeLinear", "Resize", "Upsample"}, type);
  return hasSettings ? 1 : INT_MAX;
}

}  // namespace

Model::Model(const std::filesystem::path& path) : path_(std::filesystem::absolute(path)) {
  const importer::ModelFile file(path_);
  const onnx::GraphProto& graph = file.model().graph();
  std::set<std::string> settings;
  for (const onnx::NodeProto& node : graph.node())
    for (int input = firstSetting(node.op_type()); input < node.input_size(); ++input)
      settings.insert(node.input(input));
  std::set<std::string> initializers;
  for (const onnx::TensorProto& tensor : graph.initializer()) {
    const std::optional<DType> dtype = dtypeFromNumber(tensor.data_type());
    if (initializers.insert(tensor.name()).second && dtype && isFloat(*dtype) && !isSmallFloat(*dtype) &&
        tensor.dims_size() > 0 && !settings.contains(tensor.name()))
      weightNames_.push_back(tensor.name());
  }
  for (const auto& input : graph.input())
    if (!initializers.contains(input.name())) inputNames_.push_back(input.name());
  for (const auto& output : graph.output()) outputNames_.push_back(output.name());
}

// Running a program that gives them decodes every way in which a file may hold a tensor.
std::map<std::string, Tensor> Model::weights() const {
  if (weightNames_.empty()) return {};
  const auto read = [&] {
    const Recorder& recorder = Recorder::current();
    return recorder.arrays(recordOnnx(recorder.graph(), path_, {}, weightNames_));
  };
  std::map<std::string, Tensor> all;
  for (const auto [name, tensor] : llvm::zip(weightNames_, jit(read, {.cache = {.enabled = false}})()))
    all.emplace(name, tensor);
  return all;
}

Arrays Model::operator()(const std::map<std::string, Array>& given) const {
  const Recorder& recorder = Recorder::begin("model");
  for (const std::string& name : inputNames_)
    if (!given.contains(name)) fail("the model's input '", name, "' is missing");
  std::map<std::string, ir::Value> values;
  for (const auto& [name, array] : given) values.emplace(name, recorder(array));
  return recorder.arrays(recordOnnx(recorder.graph(), path_, values, outputNames_));
}

}  // namespace planish
