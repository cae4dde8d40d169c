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

file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/mlir_pch.cpp CONTENT "")
add_library(planish_mlir STATIC ${PROJECT_BINARY_DIR}/mlir_pch.cpp)
target_include_directories(planish_mlir SYSTEM PUBLIC ${PLANISH_LLVM_ROOT}/include)
target_link_libraries(planish_mlir PUBLIC planish_unused_backends -Wl,@${PROJECT_BINARY_DIR}/llvm_archives.rsp
                                          z zstd)
target_precompile_headers(
  planish_mlir PRIVATE
  <filesystem> <functional> <map> <set> <span> <sstream>
  <llvm/ADT/MapVector.h> <llvm/ADT/SetVector.h> <llvm/ADT/TypeSwitch.h>
  <mlir/Dialect/Arith/IR/Arith.h> <mlir/Dialect/LLVMIR/LLVMDialect.h> <mlir/Dialect/SCF/IR/SCF.h>
  <mlir/Dialect/Vector/IR/VectorOps.h> <mlir/IR/Builders.h> <mlir/IR/BuiltinOps.h>
  <mlir/IR/DialectImplementation.h> <mlir/IR/IRMapping.h>)
