add_library(mock_driver MODULE mock_driver.cpp)
target_link_libraries(mock_driver PRIVATE planish)

add_library(mock_cuda MODULE mock_cuda.cpp)
set_target_properties(mock_cuda PROPERTIES OUTPUT_NAME cuda SUFFIX .so.1
                                           LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/mock_cuda)
