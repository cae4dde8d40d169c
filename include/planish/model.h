// An ONNX model as a part of a recorded function, so that it can be combined, batched and trained.
#pragma once

#include <filesystem>
#include <map>

#include "planish/array.h"

namespace planish {

class PLANISH_EXPORT Model {
 public:
  explicit Model(const std::filesystem::path& path);

  const std::vector<std::string>& inputNames() const { return inputNames_; }
  const std::vector<std::string>& outputNames() const { return outputNames_; }
  // Copies of the float initializers that can be trained: not scalars, batch norms' statistics or settings.
  std::map<std::string, Tensor> weights() const;

  // Records the model, and returns its outputs in order. `given` holds all inputs, and any initializers to
  // replace.
  Arrays operator()(const std::map<std::string, Array>& given) const;

 private:
  std::filesystem::path path_;
  std::vector<std::string> inputNames_;
  std::vector<std::string> outputNames_;
  std::vector<std::string> weightNames_;
};

}  // namespace planish
