add_executable(planish_ir_test builder_test.cpp expr_test.cpp layout_test.cpp)
target_link_libraries(planish_ir_test PRIVATE planish_ir GTest::gmock_main)
target_compile_options(planish_ir_test PRIVATE -O0)
add_test(NAME ir COMMAND planish_ir_test)
