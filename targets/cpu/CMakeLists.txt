planish_component(
  cpu MLIR
  SOURCES attention.cpp contraction.cpp cpu_target.cpp dot_products.cpp irregular_maps.cpp layouts.cpp
          linker.cpp map.cpp missing_instructions.cpp narrow_sums.cpp processor.cpp product_emitter.cpp
          product_schedule.cpp quantizing.cpp radix_sort.cpp reduction.cpp sweep.cpp task.cpp tile_attention.cpp tile_product.cpp
          tile_unit.cpp windows.cpp
  USES planish_codegen planish_runtime_core)
