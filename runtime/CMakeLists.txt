find_package(Threads REQUIRED)
find_program(PLANISH_FLATC flatc REQUIRED)
if(CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  find_library(PLANISH_CPUINFO cpuinfo REQUIRED)
  find_library(PLANISH_XXHASH xxhash REQUIRED)
endif()

set(generated ${CMAKE_CURRENT_BINARY_DIR}/generated)
add_custom_command(
  OUTPUT ${generated}/runtime/artifact_generated.h
  COMMAND ${PLANISH_FLATC} --cpp --gen-object-api --scoped-enums -o ${generated}/runtime
          ${CMAKE_CURRENT_SOURCE_DIR}/artifact.fbs
  DEPENDS artifact.fbs)

planish_component(
  runtime_core
  SOURCES ${generated}/runtime/artifact_generated.h
          artifact.cpp artifact_layout.cpp artifact_validation.cpp backends.cpp c_api.cpp context.cpp
          device.cpp batching.cpp collectives.cpp flow.cpp host_calls.cpp inspect.cpp launch_plan.cpp os.cpp program.cpp sizes.cpp state.cpp tensor.cpp
          cancel.cpp candidates.cpp capabilities.cpp custom_driver.cpp memory.cpp selector.cpp time_model.cpp
          c_devices.cpp printable.cpp site.cpp
          cpu/crew.cpp cpu/driver.cpp cpu/guards.cpp cpu/host.cpp cpu/thread_pool.cpp
          cuda/api.cpp cuda/device_info.cpp cuda/driver.cpp cuda/executable.cpp cuda/gpu.cpp cuda/runner.cpp
          cuda/staging.cpp cuda/step_graph.cpp
          spare_blocks.cpp staged/constants.cpp staged/description.cpp staged/runner.cpp
          opencl/api.cpp opencl/devices.cpp opencl/driver.cpp opencl/executable.cpp
          vulkan/api.cpp vulkan/devices.cpp vulkan/driver.cpp vulkan/executable.cpp vulkan/gpu.cpp vulkan/pipeline_cache.cpp vulkan/runner.cpp
  USES ${PLANISH_CPUINFO} ${PLANISH_XXHASH} Threads::Threads ${CMAKE_DL_LIBS})
target_include_directories(planish_runtime_core SYSTEM PUBLIC ${generated})

# planish_shared_library(NAME [SOURCES...]) holds the whole runtime, and exports what this folder's exports.map lists.
function(planish_shared_library name)
  set(exports ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
  add_library(${name} SHARED ${ARGN} $<TARGET_OBJECTS:planish_runtime_core>)
  target_link_libraries(${name} PUBLIC $<BUILD_INTERFACE:planish_headers> PRIVATE planish_runtime_core)
  # It cannot be unloaded, since it may have threads and a fork handler.
  target_link_options(${name} PRIVATE LINKER:--version-script=${exports},--no-undefined,-z,nodelete
                      LINKER:-z,pack-relative-relocs,-Bsymbolic-functions
                      LINKER:--strip-debug,--build-id=sha1)
  set_target_properties(${name} PROPERTIES LINK_DEPENDS ${exports})
endfunction()

planish_shared_library(planish_runtime)
