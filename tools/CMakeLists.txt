add_subdirectory(bench)
add_subdirectory(planish)
add_subdirectory(opt)
