add_executable(planish-fma-peak fma_peak.cpp)

add_executable(planish-call-cost call_cost.cpp)
target_link_libraries(planish-call-cost PRIVATE planish)

add_executable(planish-tiny-calls tiny_calls.cpp)
target_link_libraries(planish-tiny-calls PRIVATE planish)
