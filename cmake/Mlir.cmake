# planish_mlir: LLVM and MLIR as static libraries, and the precompiled header that keeps their users quick to build.
set(PLANISH_LLVM_ROOT /usr/lib/llvm-22 CACHE PATH "Where LLVM and MLIR 22 are installed")

# Debian's CMake packages link the shared libLLVM, which would clash with another LLVM in the host process.
file(GLOB archives ${PLANISH_LLVM_ROOT}/lib/libMLIR*.a ${PLANISH_LLVM_ROOT}/lib/libLLVM*.a
     ${PLANISH_LLVM_ROOT}/lib/libPolly*.a)
list(APPEND archives ${PLANISH_LLVM_ROOT}/lib/liblldELF.a ${PLANISH_LLVM_ROOT}/lib/liblldCommon.a
     ${PLANISH_LLVM_ROOT}/lib/liblldWasm.a)
list(JOIN archives "\n" archive_lines)
file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/llvm_archives.rsp CONTENT "${archive_lines}\n")

# lld registers every back end that LLVM has. Empty definitions for those we never use halve the library.
file(STRINGS ${PLANISH_LLVM_ROOT}/include/llvm/Config/Targets.def backends REGEX "^LLVM_TARGET")
list(FILTER backends EXCLUDE REGEX "X86|AArch64|WebAssembly|NVPTX")
list(TRANSFORM backends REPLACE ".*\\((.*)\\).*" "\\1")
set(definitions "")
foreach(backend IN LISTS backends)
  foreach(part IN ITEMS TargetInfo Target TargetMC AsmPrinter AsmParser)
    string(APPEND definitions "void LLVMInitialize${backend}${part}(void) {}\n")
  endforeach()
endforeach()
# Nothing here reads assembly.
foreach(backend IN ITEMS X86 AArch64 WebAssembly)
  string(APPEND definitions "void LLVMInitialize${backend}AsmParser(void) {}\n")
endforeach()
file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/unused_backends.c CONTENT "${definitions}")
add_library(planish_unused_backends STATIC ${PROJECT_BINARY_DIR}/unused_backends.c)

add_library(planish_mlir INTERFACE)
target_include_directories(planish_mlir SYSTEM INTERFACE ${PLANISH_LLVM_ROOT}/include)
target_link_libraries(planish_mlir INTERFACE planish_unused_backends -Wl,@${PROJECT_BINARY_DIR}/llvm_archives.rsp
                                             z zstd)

# CMake's own precompiled headers hold the build folder's path, so ccache could share nothing between two builds.
set(headers
    filesystem functional map set span sstream llvm/ADT/MapVector.h llvm/ADT/SetVector.h llvm/ADT/TypeSwitch.h
    mlir/Dialect/Arith/IR/Arith.h mlir/Dialect/LLVMIR/LLVMDialect.h mlir/Dialect/SCF/IR/SCF.h
    mlir/Dialect/Vector/IR/VectorOps.h mlir/IR/Builders.h mlir/IR/BuiltinOps.h mlir/IR/DialectImplementation.h
    mlir/IR/IRMapping.h)
list(TRANSFORM headers PREPEND --include=)
string(TOUPPER ${CMAKE_BUILD_TYPE} build_type)
separate_arguments(flags UNIX_COMMAND "${CMAKE_CXX_FLAGS} ${CMAKE_CXX_FLAGS_${build_type}}")
add_custom_command(
  OUTPUT mlir.pch
  COMMAND ${CMAKE_CXX_COMPILER} ${flags} -std=c++20 -fPIC -fvisibility=hidden -fvisibility-inlines-hidden
          -isystem ${PLANISH_LLVM_ROOT}/include -Xclang -fno-pch-timestamp -fpch-instantiate-templates ${headers}
          -x c++-header ${PLANISH_LLVM_ROOT}/include/llvm/Config/llvm-config.h -MD -MF mlir.pch.d -o mlir.pch
  DEPFILE mlir.pch.d)
add_custom_target(planish_mlir_pch DEPENDS mlir.pch)

function(planish_precompile_mlir target)
  add_dependencies(${target} planish_mlir_pch)
  target_compile_options(${target} PRIVATE "SHELL:-include-pch \"${PROJECT_BINARY_DIR}/mlir.pch\"")
endfunction()
