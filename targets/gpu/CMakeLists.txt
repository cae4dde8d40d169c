planish_component(
  gpu MLIR
  SOURCES lines.cpp operands.cpp plan.cpp product_schedule.cpp sweeps.cpp tile_finisher.cpp
  USES planish_codegen)
