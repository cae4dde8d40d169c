add_executable(planish-example-c run.c)
target_link_libraries(planish-example-c PRIVATE planish_runtime)

add_executable(planish-example-cpp compile_and_run.cpp)
target_link_libraries(planish-example-cpp PRIVATE planish)

add_executable(planish-example-formula formula.cpp)
target_link_libraries(planish-example-formula PRIVATE planish)
