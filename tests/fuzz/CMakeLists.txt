set(sanitizers -fsanitize=fuzzer,address,undefined -fno-sanitize=vptr -fno-sanitize-recover=all)

# planish_sanitized(NAME READERS ... USES ...) compiles the readers again, with sanitizers.
function(planish_sanitized name)
  cmake_parse_arguments(ARG "" "" "READERS;USES" ${ARGN})
  list(TRANSFORM ARG_READERS PREPEND ${PROJECT_SOURCE_DIR}/)
  add_library(planish_fuzzed_${name} OBJECT EXCLUDE_FROM_ALL ${ARG_READERS})
  target_compile_options(planish_fuzzed_${name} PRIVATE ${sanitizers} -O1 -gline-tables-only)
  target_link_libraries(planish_fuzzed_${name} PUBLIC ${ARG_USES})
  # Or clang-tidy would read them twice.
  set_target_properties(planish_fuzzed_${name} PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
endfunction()

# A fuzzer is built on request. Its readers take the place of the libraries' own.
function(planish_fuzzer name readers)
  add_executable(planish-fuzz-${name} EXCLUDE_FROM_ALL ${name}.cpp)
  target_include_directories(planish-fuzz-${name} PRIVATE ${PROJECT_SOURCE_DIR}/tools/planish)
  target_link_libraries(planish-fuzz-${name} PRIVATE planish_fuzzed_${readers} planish_runtime_core)
  target_link_options(planish-fuzz-${name} PRIVATE ${sanitizers})
endfunction()

file(GLOB importer RELATIVE ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/compiler/onnx/*.cpp
     ${PROJECT_SOURCE_DIR}/compiler/onnx/ops/*.cpp ${PROJECT_SOURCE_DIR}/ir/*.cpp)
planish_sanitized(importer USES planish_onnx READERS ${importer})
planish_sanitized(artifact USES planish_runtime_core
                  READERS runtime/artifact.cpp runtime/artifact_validation.cpp runtime/inspect.cpp runtime/sizes.cpp)
planish_sanitized(tool USES planish_runtime_core ${PLANISH_MINIZIP} z
                  READERS tools/planish/npy.cpp tools/planish/inputs.cpp runtime/device.cpp runtime/tensor.cpp)

planish_fuzzer(onnx importer)
target_sources(planish-fuzz-onnx PRIVATE onnx_mutator.cpp)
planish_fuzzer(einsum importer)
planish_fuzzer(pln artifact)
planish_fuzzer(arguments tool)
