add_subdirectory(onnx)

planish_component(artifact_writer SOURCES artifact_writer.cpp USES planish_runtime_core)
planish_component(
  compiler MLIR
  SOURCES constant_folder.cpp kernel_set.cpp pipeline.cpp program_builder.cpp size_table.cpp stages.cpp
  USES planish_artifact_writer planish_cpu planish_cuda planish_onnx)

planish_shared_library(planish api.cpp verify.cpp)
target_link_libraries(planish PRIVATE planish_compiler)
