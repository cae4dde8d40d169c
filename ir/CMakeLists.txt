set(generated_root ${CMAKE_CURRENT_BINARY_DIR})
set(generated)
function(generate file)
  set(output ${generated_root}/generated/${file})
  add_custom_command(
    OUTPUT ${output}
    COMMAND ${PLANISH_LLVM_ROOT}/bin/mlir-tblgen ${ARGN} -I ${PLANISH_LLVM_ROOT}/include --write-if-changed
            dialects.td -o ${output}
    WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}
    DEPENDS dialects.td)
  set(generated ${generated} ${output} PARENT_SCOPE)
endfunction()

file(MAKE_DIRECTORY ${generated_root}/generated)
foreach(pair IN ITEMS "h;decls" "cpp;defs")
  list(GET pair 0 suffix)
  list(GET pair 1 part)
  generate(graph_dialect.${suffix}.inc -gen-dialect-${part} -dialect=graph)
  generate(kernel_dialect.${suffix}.inc -gen-dialect-${part} -dialect=kernel)
  generate(types.${suffix}.inc -gen-typedef-${part} -typedefs-dialect=graph)
  generate(attributes.${suffix}.inc -gen-attrdef-${part} -attrdefs-dialect=graph)
  generate(enums.${suffix}.inc -gen-enum-${part})
  generate(ops.${suffix}.inc -gen-op-${part})
endforeach()

planish_component(
  ir MLIR
  SOURCES blocks.cpp builder_adjoints.cpp builder_lines.cpp flow.cpp tape.cpp
          builder_arithmetic.cpp builder_constants.cpp builder_products.cpp builder_views.cpp composites.cpp
          dialects.cpp expr.cpp expr_bounds.cpp graph.cpp index_maps.cpp known_elements.cpp layout.cpp
          size_facts.cpp ${generated})
target_include_directories(planish_ir SYSTEM PUBLIC ${generated_root})
