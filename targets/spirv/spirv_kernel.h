// A block's code on its way to SPIR-V. It spells out the arithmetic that Vulkan and OpenCL define loosely.
#pragma once

#include "targets/gpu/plan.h"
#include "targets/spirv/profile.h"

namespace planish::spirv {

using codegen::Pointer;
using codegen::Val;
using codegen::Vals;

class SpirvKernel final : public gpu::BlockKernel {
 public:
  SpirvKernel(const gpu::Fusion& fusion, int indexBits, const Profile& profile)
      : BlockKernel(fusion, indexBits), profile_(profile) {}

  // Adds the function, with the parameters that runtime/kernel_abi.h gives it.
  void define(mlir::ModuleOp module, const std::string& symbol, const gpu::Plan& plan);

  Val thread() override;
  Val block() override;
  void barrier() override;
  Pointer shared(mlir::Type element, int64_t byteOffset) override;
  Val exchange(Val word, int distance) override;
  void awaitInputs() override {}

  Val call(llvm::StringRef name, mlir::Type result, const Vals& arguments) override;
  Val fusedMultiplyAdd(Val a, Val b, Val c) override;
  Val roundedQuotient(Val a, Val b) override;
  Val fromF16(Val stored) override;
  Val roundToF16(Val x) override;
  Val anyOf(Val mask) override;
  bool hasDoubles() const override { return profile_.has(feature::kFloat64); }

 private:
  bool hasHalves() const { return !profile_.isOpenCl() && profile_.has(feature::kFloat16); }
  Val number(llvm::StringRef name) { return call(name, integerType(32), {}); }

  const Profile& profile_;
  Val status_;
  Val firstBlock_;
};

}  // namespace planish::spirv
