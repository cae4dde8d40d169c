planish_component(
  cpu MLIR
  SOURCES attention.cpp byte_products.cpp contraction.cpp cpu_target.cpp encoded_weights.cpp layouts.cpp
          linker.cpp map.cpp missing_instructions.cpp processor.cpp product_schedule.cpp quantizing.cpp
          reduction.cpp sweep.cpp task.cpp
  USES planish_codegen planish_runtime_core)
