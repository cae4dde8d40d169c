// Checks a compiled model against the same model computed one operation at a time on the CPU.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "planish/options.h"
#include "planish/program.h"

namespace planish {

struct VerifyOptions {
  CompileOptions compile;
  LoadOptions load;
  // In relative norm. By default it follows the precision and each tensor's type, and integers are exact.
  std::optional<double> tolerance;
  // Saved values of some of the outputs, to check as well.
  Feeds expected;
};

struct Comparison {
  std::string tensor;
  // In relative norm. It is infinite if the shapes differ, or the places of NaNs and infinities.
  double error = 0;
  double tolerance = 0;
  // It follows from an unseeded random operator, so no saved value can be expected of it.
  bool isRandom = false;

  bool agrees() const { return isRandom || error <= tolerance; }
};

// The model agrees up to this node, and differs with it.
struct Divergence {
  std::string node;
  Comparison tensor;
  // The last step that computes a part of the node. It is empty if none does, as for a view.
  StepProfile step;
};

struct Verification {
  Device device;
  std::string target;
  std::vector<Comparison> withUnfused;
  std::vector<Comparison> withExpected;
  std::optional<Divergence> divergence;

  bool passed() const {
    for (const auto* comparisons : {&withUnfused, &withExpected})
      for (const Comparison& comparison : *comparisons)
        if (!comparison.agrees()) return false;
    return true;
  }
};

// Both programs draw the same random numbers. Finding a divergence compiles each about log2(nodes) times.
PLANISH_EXPORT Verification verify(const std::filesystem::path& model, const Feeds& feeds,
                                   const VerifyOptions& options = {});

}  // namespace planish
