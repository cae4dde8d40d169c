add_subdirectory(runtime)
add_subdirectory(ir)
add_subdirectory(onnx)
