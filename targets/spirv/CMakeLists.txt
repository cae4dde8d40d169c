find_library(PLANISH_SPIRV_TOOLS libSPIRV-Tools.a REQUIRED)
foreach(part IN ITEMS msl glsl core)
  find_library(PLANISH_SPIRV_CROSS_${part} libspirv-cross-${part}.a REQUIRED)
  list(APPEND spirv_cross ${PLANISH_SPIRV_CROSS_${part}})
endforeach()

planish_component(spirv_tools SOURCES tools.cpp USES ${PLANISH_SPIRV_TOOLS} ${spirv_cross})
planish_component(
  spirv MLIR
  SOURCES matrix_multiplier.cpp module.cpp profile.cpp spirv_kernel.cpp spirv_target.cpp write_arithmetic.cpp
          write_division.cpp write_function.cpp write_memory.cpp
  USES planish_cuda planish_spirv_tools)
