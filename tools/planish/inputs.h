// A model's inputs and their shapes, from what the command line says of them.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "planish/program.h"

namespace planish::tool {

using Shapes = std::map<std::string, Shape>;

// Takes NAME=1x128, in which ? or -1 is a dynamic size.
Shapes parseShapes(const std::vector<std::string>& assignments);

// Takes NAME=FILE.npy and FILE.npz. The option and the tensors' role are for messages.
Feeds readTensors(const std::vector<std::string>& assignments, const char* option, const char* role);
inline Feeds readInputs(const std::vector<std::string>& assignments) {
  return readTensors(assignments, "--input", "input");
}
// A file does not say which small type its opaque bytes are, so they take their input's.
void nameSmallTypes(Feeds& feeds, const std::vector<TensorSpec>& inputs);

// A shape for each input. A size that is neither given nor fixed is that of a given axis of the same name,
// or 1.
std::vector<Shape> completeShapes(const std::vector<TensorSpec>& inputs, const Shapes& given);

// Makes up the inputs that `feeds` lacks: random floats, and integers of 1, which suit masks, indices and
// divisors.
void addMissingInputs(Feeds& feeds, const std::vector<TensorSpec>& inputs, Shapes shapes);

}  // namespace planish::tool
