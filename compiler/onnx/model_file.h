// Reads an ONNX file, which is untrusted, and leaves its tensors' bytes where they are.
#pragma once

#include <onnx-ml.pb.h>

#include <map>
#include <set>

#include "ir/builder.h"
#include "runtime/os.h"

namespace planish::importer {

class ModelFile {
 public:
  explicit ModelFile(const std::filesystem::path& path);

  // Its tensors' `raw_data` only say where the bytes are: read them with `constant`.
  const onnx::ModelProto& model() const { return model_; }
  ir::Value constant(ir::Graph& graph, const onnx::TensorProto& tensor);
  // The model, and each file that it names for external data. Null for one that cannot be read.
  std::vector<std::shared_ptr<const MappedFile>> files() const;

 private:
  ir::ConstantData externalData(ir::Graph& graph, const onnx::TensorProto& tensor, uint64_t bytes);

  std::filesystem::path folder_;
  std::shared_ptr<const MappedFile> file_;
  std::map<std::filesystem::path, std::shared_ptr<const MappedFile>> externalFiles_;
  std::set<std::string> locations_;
  onnx::ModelProto model_;
};

// The element type with ONNX's number. Fails if there is none, saying that `subject` has it.
DType elementType(const ir::Graph& graph, int64_t number, const std::string& subject);

}  // namespace planish::importer
