// Imports a model, up to the blocks that the passes take.
#include "compiler/onnx/import.h"
#include "fuzzing.h"

void planish::readInput(std::string_view input) {
  const File file = File::anonymous("model");
  importOnnx(pathWith(file, input), {})->splitIntoBlocks();
}
