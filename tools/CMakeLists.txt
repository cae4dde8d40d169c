add_subdirectory(bench)
if(TARGET planish)
  add_subdirectory(planish)
endif()
