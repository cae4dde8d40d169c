add_executable(planish_onnx_test operators_test.cpp)
target_link_libraries(planish_onnx_test PRIVATE planish_onnx GTest::gtest_main)
target_compile_options(planish_onnx_test PRIVATE -O0)
add_test(NAME onnx COMMAND planish_onnx_test WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
