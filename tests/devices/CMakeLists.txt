add_library(mock_driver MODULE mock_driver.cpp)
target_link_libraries(mock_driver PRIVATE planish)
