planish_component(
  codegen MLIR
  SOURCES code.cpp elements.cpp encoded_weights.cpp kernel.cpp lines.cpp llvm_backend.cpp math.cpp
          scalar_ops.cpp small_floats.cpp squares.cpp trigonometry.cpp val.cpp
  USES planish_passes)
