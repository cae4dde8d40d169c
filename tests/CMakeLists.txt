add_subdirectory(runtime)
add_subdirectory(ir)
add_subdirectory(onnx)
add_subdirectory(passes)
