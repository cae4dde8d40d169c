add_executable(planish_recording_test jit_test.cpp)
target_link_libraries(planish_recording_test PRIVATE planish GTest::gmock_main)
target_compile_options(planish_recording_test PRIVATE -O0)
add_test(NAME recording COMMAND planish_recording_test)
