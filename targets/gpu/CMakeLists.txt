planish_component(
  gpu MLIR
  SOURCES lines.cpp one_row_attention.cpp one_row_product.cpp operands.cpp plan.cpp product_schedule.cpp
          register_multiplier.cpp scans.cpp shared_sums.cpp shared_tile.cpp sorts.cpp spread_lines.cpp
          sweeps.cpp team.cpp tile_finisher.cpp tiled_attention.cpp
          tiled_product.cpp tied_weights.cpp windows.cpp
  USES planish_codegen planish_runtime_core)
