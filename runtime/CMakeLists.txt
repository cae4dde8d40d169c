find_package(Threads REQUIRED)
find_program(PLANISH_FLATC flatc REQUIRED)
find_library(PLANISH_CPUINFO cpuinfo REQUIRED)
find_library(PLANISH_XXHASH xxhash REQUIRED)

set(generated ${CMAKE_CURRENT_BINARY_DIR}/generated)
add_custom_command(
  OUTPUT ${generated}/runtime/artifact_generated.h
  COMMAND ${PLANISH_FLATC} --cpp --gen-object-api --scoped-enums -o ${generated}/runtime
          ${CMAKE_CURRENT_SOURCE_DIR}/artifact.fbs
  DEPENDS artifact.fbs)

planish_component(
  runtime_core
  SOURCES ${generated}/runtime/artifact_generated.h artifact_layout.cpp os.cpp cpu/host.cpp cuda/api.cpp
          cuda/device_info.cpp
  USES ${PLANISH_CPUINFO} ${PLANISH_XXHASH} Threads::Threads ${CMAKE_DL_LIBS})
target_include_directories(planish_runtime_core SYSTEM PUBLIC ${generated})
