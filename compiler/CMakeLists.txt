add_subdirectory(onnx)
if(EXISTS ${CMAKE_CURRENT_SOURCE_DIR}/pipeline.h)
  planish_shared_library(planish api.cpp)
  target_link_libraries(planish PRIVATE planish_compiler planish_artifact_writer)
endif()

planish_component(artifact_writer SOURCES artifact_writer.cpp USES planish_runtime_core)
