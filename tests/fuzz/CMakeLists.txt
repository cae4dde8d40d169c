# planish_fuzzer(NAME READERS ... USES ...) is built on request. Only the readers are compiled again with sanitizers.
function(planish_fuzzer name)
  cmake_parse_arguments(ARG "" "" "READERS;USES" ${ARGN})
  list(TRANSFORM ARG_READERS PREPEND ${PROJECT_SOURCE_DIR}/)
  set(sanitizers -fsanitize=fuzzer,address,undefined -fno-sanitize=vptr -fno-sanitize-recover=all)
  add_library(planish_fuzzed_${name} OBJECT EXCLUDE_FROM_ALL ${ARG_READERS})
  target_compile_options(planish_fuzzed_${name} PRIVATE ${sanitizers} -O1 -gline-tables-only)
  target_link_libraries(planish_fuzzed_${name} PUBLIC ${ARG_USES})
  # Or clang-tidy would read them twice.
  set_target_properties(planish_fuzzed_${name} PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
  add_executable(planish-fuzz-${name} EXCLUDE_FROM_ALL ${name}.cpp)
  target_include_directories(planish-fuzz-${name} PRIVATE ${PROJECT_SOURCE_DIR}/tools/planish)
  target_link_libraries(planish-fuzz-${name} PRIVATE planish_fuzzed_${name} planish_runtime_core)
  target_link_options(planish-fuzz-${name} PRIVATE ${sanitizers})
endfunction()

planish_fuzzer(onnx USES planish_onnx
               READERS compiler/onnx/model_file.cpp compiler/onnx/import.cpp compiler/onnx/node.cpp
                       compiler/onnx/dependencies.cpp)
planish_fuzzer(einsum USES planish_onnx READERS compiler/onnx/ops/products.cpp)
planish_fuzzer(pln USES planish_runtime_core
               READERS runtime/artifact.cpp runtime/artifact_validation.cpp runtime/inspect.cpp runtime/sizes.cpp)
planish_fuzzer(arguments USES planish_runtime_core ${PLANISH_MINIZIP} z
               READERS tools/planish/npy.cpp tools/planish/inputs.cpp runtime/device.cpp runtime/tensor.cpp)
