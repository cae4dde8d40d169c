// Puts a graph's constants into the artifact. Constant fusions run here, as kernels for this machine.
#pragma once

#include "compiler/artifact_writer.h"
#include "compiler/kernel_set.h"

namespace planish {

// Positions in `ConstantFolder::constants`.
using ConstantNumbers = llvm::DenseMap<mlir::Value, uint32_t>;

class ConstantFolder {
 public:
  ConstantFolder(ArtifactWriter& writer, Stages& stages) : writer_(writer), stages_(stages) {}

  // Stores each constant that is read at run time, unless an earlier graph had the same.
  ConstantNumbers fold(std::span<const ir::Block> fused, const std::vector<std::string>& faults);
  const std::vector<format::Constant>& constants() const { return constants_; }

 private:
  // Equal for values that are computed in the same way from the same data.
  size_t recipeOf(mlir::Operation* op, const llvm::DenseMap<mlir::Value, size_t>& earlier);

  ArtifactWriter& writer_;
  Stages& stages_;
  llvm::StringMap<size_t> recipes_;
  llvm::DenseMap<size_t, uint32_t> numberOfRecipe_;
  std::vector<format::Constant> constants_;
};

}  // namespace planish
