find_package(Python REQUIRED COMPONENTS Interpreter)
add_test(NAME passes
         COMMAND ${Python_EXECUTABLE} -c "from lit.main import main; main()" --verbose ${CMAKE_CURRENT_SOURCE_DIR}
                 -Dtools=$<TARGET_FILE_DIR:planish-opt>:${PLANISH_LLVM_ROOT}/bin -Doutput=${CMAKE_CURRENT_BINARY_DIR})
