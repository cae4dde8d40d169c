planish_component(
  cuda MLIR
  SOURCES attention.cpp attention_schedule.cpp cuda_target.cpp instructions.cpp joint_launch.cpp operand_ring.cpp product.cpp ptx_kernel.cpp warp_softmax.cpp
  USES planish_gpu planish_runtime_core)
