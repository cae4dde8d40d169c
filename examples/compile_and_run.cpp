// Compiles an ONNX model and runs it, with libplanish.
//
// Usage: planish-example-cpp MODEL.onnx, for the model that examples/quickstart.py saves.
#include <planish/planish.h>

#include <iostream>
#include <vector>

int main(int argc, char** argv) try {
  if (argc != 2) planish::fail("usage: ", argv[0], " MODEL.onnx");
  const planish::Program program = planish::compile(argv[1]);

  const std::vector<float> values{1, 2, 3, 4, 5, 6};
  const planish::Tensor x = planish::Tensor::wrap(planish::DType::f32, {2, 3}, values.data());
  const std::vector<planish::Tensor> outputs = program.run({{"x", x}});
  for (const float value : outputs[0].elements<float>()) std::cout << value << '\n';
} catch (const planish::Error& error) {
  std::cerr << "error: " << error.what() << '\n';
  return 1;
}
