// The linked code of some fusions. Fusions that differ only in their buffers share it.
#pragma once

#include "compiler/stages.h"
#include "targets/common/target.h"

namespace planish {

// Equal for two fusions exactly when one kernel serves both.
std::string fingerprintOf(ir::FusionOp fusion);

class KernelSet {
 public:
  // Compiles in parallel. `kind` names the stage, and starts each symbol.
  KernelSet(llvm::ArrayRef<ir::FusionOp> fusions, const codegen::Target& target, const std::string& kind,
            Stages& stages, const std::function<int(const std::string&)>& scheduleRank = {});

  const codegen::CompiledFusion& operator[](ir::FusionOp fusion) const {
    return compiled_[positions_.at(fusion)];
  }
  const std::vector<std::string>& modules() const { return modules_; }
  size_t moduleOf(ir::FusionOp fusion) const { return modules_.size() == 1 ? 0 : positions_.at(fusion); }

 private:
  llvm::DenseMap<mlir::Operation*, size_t> positions_;
  std::vector<codegen::CompiledFusion> compiled_;
  std::vector<std::string> modules_;
};

}  // namespace planish
