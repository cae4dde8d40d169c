find_package(Python REQUIRED COMPONENTS Interpreter)
find_program(PLANISH_PROTOC protoc REQUIRED)
find_library(PLANISH_PROTOBUF protobuf-lite REQUIRED)
execute_process(
  COMMAND ${Python_EXECUTABLE} -c "import importlib.util; print(importlib.util.find_spec('onnx').origin)"
  OUTPUT_VARIABLE onnx_package OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
cmake_path(REMOVE_FILENAME onnx_package)

set(generated ${CMAKE_CURRENT_BINARY_DIR}/generated)
file(MAKE_DIRECTORY ${generated})
add_custom_command(
  OUTPUT ${generated}/onnx-ml.pb.h ${generated}/onnx-ml.pb.cc
  COMMAND ${PLANISH_PROTOC} --cpp_out=lite:${generated} -I ${onnx_package} onnx-ml.proto
  DEPENDS ${onnx_package}/onnx-ml.proto)
set(namespace hNogle)
set(renamer ${PROJECT_SOURCE_DIR}/cmake/rename_protobuf.py)
set(private_protobuf ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/libplanish-protobuf.so CACHE INTERNAL "")
add_custom_command(
  OUTPUT ${private_protobuf}
  COMMAND ${Python_EXECUTABLE} ${renamer} ${PLANISH_PROTOBUF} ${private_protobuf} ${namespace}
  DEPENDS ${renamer} ${PLANISH_PROTOBUF})
add_library(planish_onnx_proto STATIC ${generated}/onnx-ml.pb.cc ${private_protobuf})
target_compile_definitions(planish_onnx_proto PUBLIC google=${namespace})
target_include_directories(planish_onnx_proto SYSTEM PUBLIC ${generated})
target_link_libraries(planish_onnx_proto PUBLIC ${private_protobuf})

planish_component(
  onnx MLIR
  SOURCES dependencies.cpp import.cpp model_file.cpp node.cpp operators.cpp single_operator.cpp padded_sequence.cpp
          walker.cpp ops/attention.cpp ops/bits.cpp ops/control.cpp ops/detection.cpp ops/elementwise.cpp ops/fused.cpp
          ops/indexing.cpp ops/normalization.cpp ops/packed_weights.cpp ops/products.cpp ops/quantization.cpp
          ops/random.cpp ops/recurrent.cpp ops/reductions.cpp ops/sampling.cpp ops/scattering.cpp
          ops/sequences.cpp ops/shapes.cpp ops/signals.cpp ops/windows.cpp
  USES planish_ir planish_runtime_core planish_onnx_proto)
