// Operations that an application defines: as compositions of others, as functions on the host or as PTX.
#pragma once

#include <functional>
#include <span>

#include "planish/operations.h"

namespace planish {

// Fills `outputs`. All tensors are on the host, and valid until it returns. Several threads may call it at
// once.
using HostFunction =
    std::function<void(std::span<const TensorView> inputs, std::span<const TensorView> outputs)>;

// Programs find it by its name whenever they call it, saved ones too. An empty function removes it.
PLANISH_EXPORT void registerFunction(const std::string& name, HostFunction function);

struct ArrayType {
  DType dtype;
  Extents shape;
};
// Records a call of a host function that gives arrays of these types. It runs even if nothing uses them.
PLANISH_EXPORT Arrays callFunction(const std::string& name, const Arrays& inputs,
                                   const std::vector<ArrayType>& results);

// A kernel whose parameters are the addresses of its inputs and then of its results, dense and row-major.
struct PtxKernel {
  std::string code;
  std::string entry;
  // Blocks along one to three axes.
  Extents grid;
  int threads = 256;
  int sharedBytes = 0;
};
// Records a launch that fills arrays of these types. The program holds the code, and needs CUDA to run it.
PLANISH_EXPORT Arrays callPtx(const PtxKernel& kernel, const Arrays& inputs,
                              const std::vector<ArrayType>& results);

// Records what a node computes. An omitted input is empty.
using OperatorDefinition = std::function<Arrays(const std::vector<std::optional<Array>>& inputs,
                                                const std::map<std::string, Attribute>&)>;

// Defines "DOMAIN.TYPE" for ONNX models and for `onnxOperator`. An empty definition removes it.
PLANISH_EXPORT void registerOperator(const std::string& name, OperatorDefinition definition);

}  // namespace planish
