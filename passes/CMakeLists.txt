planish_component(passes MLIR SOURCES simplify.cpp USES planish_ir)
