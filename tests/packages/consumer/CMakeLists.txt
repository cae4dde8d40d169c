# An application that uses an installed planish. The test copies the two examples here.
cmake_minimum_required(VERSION 3.25)
project(consumer C CXX)
find_package(planish 0.1 REQUIRED)

add_executable(run run.c)
target_link_libraries(run PRIVATE planish::runtime)

if(TARGET planish::planish)
  add_executable(compile_and_run compile_and_run.cpp)
  # It has an LLVM and a protobuf of its own, which come first and hide nothing.
  find_library(llvm LLVM-22 REQUIRED)
  add_library(other_protobuf STATIC other_protobuf.c)
  target_link_options(compile_and_run PRIVATE LINKER:--no-as-needed,--export-dynamic)
  target_link_libraries(compile_and_run PRIVATE $<LINK_LIBRARY:WHOLE_ARCHIVE,other_protobuf> ${llvm} planish::planish)
endif()
