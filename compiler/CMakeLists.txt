add_subdirectory(onnx)

planish_component(artifact_writer SOURCES artifact_writer.cpp USES planish_runtime_core)
planish_component(
  compiler MLIR
  SOURCES constant_folder.cpp kernel_set.cpp pipeline.cpp program_builder.cpp size_table.cpp stages.cpp
          cache.cpp places.cpp source.cpp standalone/entry_points.cpp standalone/standalone.cpp tuning.cpp
  USES planish_artifact_writer planish_cpu planish_cuda planish_onnx planish_spirv)

file(READ standalone/loader.mjs loader)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS standalone/loader.mjs)
file(CONFIGURE OUTPUT generated/standalone_loader.h @ONLY
     CONTENT "inline constexpr const char* kLoaderSource = R\"js(@loader@)js\";\n")
set_source_files_properties(standalone/standalone.cpp PROPERTIES INCLUDE_DIRECTORIES
                            ${CMAKE_CURRENT_BINARY_DIR}/generated)

add_subdirectory(recording)
planish_shared_library(planish api.cpp tables.cpp verify.cpp $<TARGET_OBJECTS:planish_recording>)
target_link_libraries(planish PRIVATE planish_compiler)
