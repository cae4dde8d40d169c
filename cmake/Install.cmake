# What `pip install` and `cmake --install` put in place.
if(SKBUILD)
  # scikit-build-core adds the Python sources. The libraries that a bare Debian lacks travel with ours.
  install(TARGETS planish planish_python planish_python_recording planish_tool RUNTIME_DEPENDENCY_SET needed
          LIBRARY DESTINATION planish RUNTIME DESTINATION planish/bin)
  install(RUNTIME_DEPENDENCY_SET needed PRE_INCLUDE_REGEXES planish cpuinfo protobuf PRE_EXCLUDE_REGEXES .
          LIBRARY DESTINATION planish)
  set_target_properties(planish planish_python planish_python_recording PROPERTIES INSTALL_RPATH $ORIGIN)
  set_target_properties(planish_tool PROPERTIES INSTALL_RPATH $ORIGIN/..)
  return()
endif()

set(libraries planish_runtime)
set_target_properties(planish_runtime PROPERTIES EXPORT_NAME runtime)
if(PLANISH_COMPILER)
  list(APPEND libraries planish)
  target_compile_features(planish INTERFACE $<INSTALL_INTERFACE:cxx_std_20>)
  install(TARGETS planish_tool)
  install(FILES ${private_protobuf} DESTINATION lib)
  set_target_properties(planish PROPERTIES INSTALL_RPATH $ORIGIN)
  set_target_properties(planish_tool PROPERTIES INSTALL_RPATH $ORIGIN/../lib)
endif()
install(TARGETS ${libraries} EXPORT planish LIBRARY DESTINATION lib INCLUDES DESTINATION include)
install(DIRECTORY include/planish DESTINATION include)

include(CMakePackageConfigHelpers)
write_basic_package_version_file(planishConfigVersion.cmake COMPATIBILITY SameMinorVersion)
install(EXPORT planish NAMESPACE planish:: FILE planishConfig.cmake DESTINATION lib/cmake/planish)
install(FILES ${PROJECT_BINARY_DIR}/planishConfigVersion.cmake DESTINATION lib/cmake/planish)
