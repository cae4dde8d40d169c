planish_component(
  cuda MLIR
  SOURCES attention.cpp cuda_target.cpp instructions.cpp operand_ring.cpp product.cpp
  USES planish_gpu planish_runtime_core)
