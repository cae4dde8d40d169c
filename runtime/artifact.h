// A .pln file, mapped and checked.
#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <vector>

#include "planish/program.h"
#include "runtime/artifact_generated.h"
#include "runtime/os.h"

namespace planish {

class Artifact {
 public:
  // Checks everything but the weights. Every index in `program()` is then in range.
  explicit Artifact(MappedFile file);
  void verifyWeights() const;

  const MappedFile& file() const { return file_; }
  const format::ProgramT& program() const { return program_; }
  std::span<const std::byte> weights() const { return weights_; }
  const std::vector<TensorSpec>& inputs() const { return inputs_; }
  const std::vector<TensorSpec>& outputs() const { return outputs_; }

 private:
  MappedFile file_;
  std::span<const std::byte> weights_;
  uint64_t weightsChecksum_ = 0;
  format::ProgramT program_;
  std::vector<TensorSpec> inputs_;
  std::vector<TensorSpec> outputs_;
};

}  // namespace planish
