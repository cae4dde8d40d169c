add_executable(planish-fma-peak fma_peak.cpp)
