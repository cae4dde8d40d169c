# Its objects hold public functions, so the library takes them whole.
planish_component(
  recording MLIR
  SOURCES array.cpp elementwise.cpp indexing.cpp jit_cache.cpp networks.cpp recorder.cpp recording.cpp
          reductions.cpp shapes.cpp transforms.cpp
          custom.cpp model.cpp safetensors.cpp sparse.cpp training.cpp training_step.cpp
  USES planish_compiler)
