planish_component(
  passes MLIR
  SOURCES batch.cpp differentiate.cpp gradient_rules.cpp group_norms.cpp in_place.cpp launches.cpp long_chains.cpp long_work.cpp one_token.cpp
          prologues.cpp
          attention.cpp byte_products.cpp channels.cpp constness.cpp faults.cpp fuse.cpp memory_plan.cpp
          orders.cpp pixels.cpp precision.cpp products.cpp recognize.cpp scatters.cpp simplify.cpp slices.cpp state.cpp winograd.cpp
  USES planish_ir)
