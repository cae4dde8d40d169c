add_subdirectory(bench)
add_subdirectory(planish)
