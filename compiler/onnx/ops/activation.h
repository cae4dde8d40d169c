// The activations that an operator's attributes can name.
#pragma once

#include <cmath>

#include "compiler/onnx/operators.h"

namespace planish::importer {

struct Activation {
  std::string_view name;
  int parameters;
  double alpha;
  double beta;
  Value (*function)(Value x, double alpha, double beta);

  Value operator()(Value x) const { return function(x, alpha, beta); }
};

inline constexpr std::array<Activation, 12> kActivations{{
    {"Affine", 2, 1, 0, [](Value x, double a, double b) { return x * a + b; }},
    {"Clip", 2, -INFINITY, INFINITY, [](Value x, double a, double b) { return clip(x, a, b); }},
    {"Elu", 1, 1, 0, [](Value x, double a, double) { return where(less(x, 0), expm1(x) * a, x); }},
    {"HardSigmoid", 2, 0.2, 0.5, [](Value x, double a, double b) { return clip(x * a + b, 0, 1); }},
    {"LeakyRelu", 1, 0.01, 0, [](Value x, double a, double) { return where(less(x, 0), x * a, x); }},
    {"Relu", 0, 0, 0, [](Value x, double, double) { return maximum(x, 0); }},
    {"ScaledTanh", 2, 1, 1, [](Value x, double a, double b) { return tanh(x * b) * a; }},
    {"Sigmoid", 0, 0, 0, [](Value x, double, double) { return sigmoid(x); }},
    {"Softplus", 0, 0, 0, [](Value x, double, double) { return maximum(x, 0) + log1p(exp(-abs(x))); }},
    {"Softsign", 0, 0, 0, [](Value x, double, double) { return x / (abs(x) + 1); }},
    {"Tanh", 0, 0, 0, [](Value x, double, double) { return tanh(x); }},
    {"ThresholdedRelu", 1, 1, 0, [](Value x, double a, double) { return where(less(a, x), x, 0); }},
}};

// With its usual parameters.
inline Activation activationNamed(const Node& node, llvm::StringRef name) {
  for (const Activation& activation : kActivations)
    if (name.equals_insensitive(activation.name)) return activation;
  node.fail("the activation '", name.str(), "' is not supported");
}

}  // namespace planish::importer
