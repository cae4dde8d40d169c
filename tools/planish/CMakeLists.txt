find_package(CLI11 REQUIRED)
find_package(nlohmann_json REQUIRED)
find_library(PLANISH_MINIZIP libminizip.a REQUIRED)

add_executable(planish_tool commands.cpp inputs.cpp main.cpp npy.cpp reports.cpp)
target_link_libraries(planish_tool PRIVATE planish CLI11::CLI11 nlohmann_json::nlohmann_json ${PLANISH_MINIZIP} z)
target_compile_definitions(planish_tool PRIVATE PLANISH_VERSION="${PROJECT_VERSION}")
set_target_properties(planish_tool PROPERTIES OUTPUT_NAME planish)
# They only parse and print, and their libraries' templates take long to optimise.
set_source_files_properties(main.cpp reports.cpp PROPERTIES COMPILE_OPTIONS -O0)
