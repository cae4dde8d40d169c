// Writes the description of a program: its signature, and for each target the steps and their buffers.
#pragma once

#include "compiler/constant_folder.h"
#include "compiler/kernel_set.h"
#include "compiler/size_table.h"

namespace planish {

class ProgramBuilder {
 public:
  explicit ProgramBuilder(const ir::Graph& graph);

  void addExecutable(const ir::Graph& fused, const codegen::Requirements& requirements,
                     const KernelSet& kernels, const ConstantNumbers& constants,
                     const std::vector<std::string>& faults);
  const format::ProgramT& finish(const std::vector<format::Constant>& constants);

 private:
  // For each fusion that runs, its inputs, its result and its workspaces.
  std::vector<std::vector<format::Buffer>> assignBuffers(llvm::ArrayRef<ir::FusionOp> fusions,
                                                         const KernelSet& kernels,
                                                         const ConstantNumbers& constants,
                                                         format::ExecutableT& executable);

  SizeTable sizes_;
  format::ProgramT program_;
};

}  // namespace planish
