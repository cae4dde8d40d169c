# planish_component(NAME SOURCES ... [USES ...] [MLIR]) makes the current folder the static library planish_NAME.
# Its headers are reachable as "FOLDER/header.h" only by the components that use it.
function(planish_component name)
  cmake_parse_arguments(ARG "MLIR" "" "SOURCES;USES" ${ARGN})
  set(target planish_${name})
  file(RELATIVE_PATH folder ${PROJECT_SOURCE_DIR} ${CMAKE_CURRENT_SOURCE_DIR})
  set(view ${PROJECT_BINARY_DIR}/include/${name})
  cmake_path(GET folder PARENT_PATH parent)
  file(MAKE_DIRECTORY ${view}/${parent})
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR} ${view}/${folder} SYMBOLIC)

  add_library(${target} STATIC ${ARG_SOURCES})
  target_include_directories(${target} PUBLIC ${view})
  target_link_libraries(${target} PUBLIC planish_headers ${ARG_USES})
  if(ARG_MLIR)
    target_link_libraries(${target} PUBLIC planish_mlir)
    planish_precompile_mlir(${target})
  endif()
endfunction()
