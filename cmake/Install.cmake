# What `cmake --install` and `pip install .` put in place.
if(SKBUILD)
  # A wheel's package holds the library. scikit-build-core adds the Python sources.
  install(TARGETS planish planish_python LIBRARY DESTINATION planish)
  set_target_properties(planish_python PROPERTIES INSTALL_RPATH $ORIGIN)
else()
  install(TARGETS planish planish_runtime planish_tool LIBRARY DESTINATION lib)
  install(DIRECTORY include/planish TYPE INCLUDE)
  set_target_properties(planish_tool PROPERTIES INSTALL_RPATH $ORIGIN/../lib)
endif()
