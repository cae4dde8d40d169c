#include "inputs.h"

#include <algorithm>
#include <charconv>
#include <fstream>
#include <random>

#include "npy.h"
#include "planish/elements.h"

namespace planish::tool {
namespace {

std::map<std::string, std::string> byName(const std::vector<std::string>& assignments, const char* option,
                                          const char* form) {
  std::map<std::string, std::string> values;
  for (const std::string& assignment : assignments) {
    const size_t equals = assignment.find('=');
    if (equals == std::string::npos) fail(option, " '", assignment, "': expected ", form);
    const std::string name = assignment.substr(0, equals);
    if (!values.emplace(name, assignment.substr(equals + 1)).second)
      fail(option, " is given twice for '", name, "'");
  }
  return values;
}

// Also takes a shape as Python prints it. Nothing if it is malformed.
std::optional<Shape> parseShape(std::string text) {
  std::ranges::replace_if(text, [](char letter) { return letter == 'X' || letter == ','; }, 'x');
  std::erase_if(text, [](char letter) { return std::string_view("()[]").find(letter) != std::string::npos; });
  Shape shape;
  std::istringstream parts(text);
  for (std::string part; std::getline(parts >> std::ws, part, 'x');) {
    part.erase(part.find_last_not_of(" \t\r\n") + 1);
    int64_t& size = shape.emplace_back(-1);
    if (part == "?") continue;
    const auto [end, error] = std::from_chars(part.data(), part.data() + part.size(), size);
    if (error != std::errc() || end != part.data() + part.size() || size < -1) return std::nullopt;
  }
  return shape;
}

Tensor madeUp(DType dtype, const Shape& shape) {
  Tensor tensor(dtype, shape);
  std::minstd_rand random;  // NOLINT(bugprone-random-generator-seed): every benchmark gets the same inputs.
  std::uniform_real_distribution<float> uniform(-1, 1);
  visitElements(tensor, [&]<class Element>(std::span<Element> elements) {
    for (Element& element : elements)
      element = static_cast<Element>(isFloat(dtype) && !isSmallType(dtype) ? uniform(random) : 1);
  });
  return tensor;
}

}  // namespace

Shapes parseShapes(const std::vector<std::string>& assignments) {
  Shapes shapes;
  for (const auto& [name, text] : byName(assignments, "--shape", "NAME=SIZES, such as x=1x128")) {
    const std::optional<Shape> shape = parseShape(text);
    if (!shape) fail("--shape for '", name, "': expected sizes such as 1x128, got '", text, "'");
    shapes[name] = *shape;
  }
  return shapes;
}

Feeds readTensors(const std::vector<std::string>& assignments, const char* option, const char* role) {
  Feeds feeds;
  std::vector<std::string> named;
  for (const std::string& item : assignments) {
    if (!item.ends_with(".npz") || (item.find('=') != std::string::npos && !std::ifstream(item))) {
      named.push_back(item);
      continue;
    }
    for (const auto& [name, tensor] : readNpz(item))
      if (!feeds.emplace(name, tensor).second) fail(option, " is given twice for '", name, "'");
  }
  for (const auto& [name, path] : byName(named, option, "NAME=FILE.npy or FILE.npz")) {
    try {
      if (!feeds.emplace(name, readNpy(path)).second) fail("it is in an archive too");
    } catch (const Error& error) {
      fail(role, " '", name, "': ", error.what());
    }
  }
  return feeds;
}

void nameSmallTypes(Feeds& feeds, const std::vector<TensorSpec>& inputs) {
  for (const TensorSpec& spec : inputs) {
    const auto found = feeds.find(spec.name);
    if (found == feeds.end() || !isSmallType(spec.dtype) || !isSmallType(found->second.dtype())) continue;
    TensorView bytes = found->second.view();
    bytes.dtype = spec.dtype;
    found->second = Tensor::copyOf(bytes);
  }
}

std::vector<Shape> completeShapes(const std::vector<TensorSpec>& inputs, const Shapes& given) {
  std::map<std::string, int64_t> sizeOfAxis;
  for (const auto& [name, shape] : given) {
    const TensorSpec& spec = inputs[inputIndex(inputs, name)];
    if (shape.size() != spec.shape.size())
      fail("input '", name, "': expected ", spec.typeText(), ", got the shape ", shapeText(shape));
    for (size_t axis = 0; axis < shape.size(); ++axis)
      if (shape[axis] >= 0) sizeOfAxis.emplace(spec.axisNames[axis], shape[axis]);
  }
  std::vector<Shape> shapes;
  for (const TensorSpec& spec : inputs) {
    Shape& shape = shapes.emplace_back(given.contains(spec.name) ? given.at(spec.name) : spec.shape);
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      if (shape[axis] < 0) shape[axis] = spec.shape[axis];
      if (shape[axis] < 0) shape[axis] = sizeOfAxis.emplace(spec.axisNames[axis], 1).first->second;
    }
  }
  return shapes;
}

void addMissingInputs(Feeds& feeds, const std::vector<TensorSpec>& inputs, Shapes shapes) {
  for (const auto& [name, tensor] : feeds)
    if (!shapes.emplace(name, tensor.shape()).second) fail("input '", name, "' has both --input and --shape");
  const std::vector<Shape> complete = completeShapes(inputs, shapes);
  for (size_t index = 0; index < inputs.size(); ++index)
    if (!feeds.contains(inputs[index].name))
      feeds[inputs[index].name] = madeUp(inputs[index].dtype, complete[index]);
}

}  // namespace planish::tool
