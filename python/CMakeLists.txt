find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir OUTPUT_VARIABLE nanobind_ROOT
                OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
find_package(nanobind CONFIG REQUIRED)

# The build tree holds an importable package: the module, beside links to the sources.
set(package ${CMAKE_CURRENT_BINARY_DIR}/planish)
file(MAKE_DIRECTORY ${package})
file(GLOB sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/planish planish/*.py*)
foreach(source IN LISTS sources ITEMS py.typed)
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/planish/${source} ${package}/${source} SYMBOLIC)
endforeach()

# What pyproject.toml gives an installed package, so that PyTorch finds the backend here too.
set(record ${CMAKE_CURRENT_BINARY_DIR}/planish-${PROJECT_VERSION}.dist-info)
file(WRITE ${record}/METADATA "Metadata-Version: 2.1\nName: planish\nVersion: ${PROJECT_VERSION}\n")
file(WRITE ${record}/entry_points.txt "[torch_dynamo_backends]\nplanish = planish.torch_backend:backend\n")

nanobind_add_module(planish_python_recording NB_SUPPRESS_WARNINGS NB_DOMAIN planish
                    arrays.cpp conversions.cpp extensions.cpp functions.cpp operations.cpp)
nanobind_add_module(planish_python NB_SUPPRESS_WARNINGS NB_DOMAIN planish arrays.cpp devices.cpp native.cpp)
add_dependencies(planish_python planish_python_recording)
target_link_libraries(planish_python PRIVATE planish)
target_link_libraries(planish_python_recording PRIVATE planish)
set_target_properties(planish_python PROPERTIES OUTPUT_NAME _native LIBRARY_OUTPUT_DIRECTORY ${package})
set_target_properties(planish_python_recording PROPERTIES OUTPUT_NAME _recording LIBRARY_OUTPUT_DIRECTORY ${package})
