#include "planish/verify.h"

#include <cmath>
#include <set>

#include "compiler/onnx/import.h"
#include "compiler/pipeline.h"
#include "planish/elements.h"
#include "runtime/executor.h"

namespace planish {
namespace {

std::vector<double> numbersOf(const Tensor& tensor) {
  std::vector<double> numbers;
  visitElements(decoded(tensor), [&](auto elements) {
    for (const auto element : elements) numbers.push_back(static_cast<double>(element));
  });
  return numbers;
}

double relativeError(const Tensor& actual, const Tensor& expected) {
  if (actual.shape() != expected.shape()) return INFINITY;
  // Squares of float64 need the range.
  long double difference = 0;
  long double norm = 0;
  for (const auto [a, b] : llvm::zip(numbersOf(actual), numbersOf(expected))) {
    if (std::isfinite(a) && std::isfinite(b)) {
      difference += std::pow(static_cast<long double>(a) - b, 2);
      norm += std::pow(static_cast<long double>(b), 2);
    } else if (a != b && !(std::isnan(a) && std::isnan(b))) {
      return INFINITY;
    }
  }
  if (difference != 0) return static_cast<double>(std::sqrt(difference / norm));
  // Large 64-bit integers may differ by less than float64 shows.
  const bool hidesDifference = isInteger(actual.dtype()) && byteWidth(actual.dtype()) == 8 &&
                               !std::ranges::equal(actual.elements<int64_t>(), expected.elements<int64_t>());
  return hidesDifference ? std::numeric_limits<double>::epsilon() : 0;
}

double usualTolerance(DType dtype, Precision precision) {
  if (!isFloat(dtype)) return 0;
  if (precision == Precision::bf16 || dtype == DType::bf16 || isSmallFloat(dtype)) return 5e-2;
  return precision != Precision::f32 || dtype == DType::f16 ? 1e-2 : 1e-4;
}

// A node, a kernel that computes part of it, and the label of that kernel's step.
using KernelsOfNodes = std::set<std::tuple<std::string, std::string, std::string>>;

class Verifier {
 public:
  Verifier(const std::filesystem::path& model, const Feeds& feeds, VerifyOptions options)
      : model_(model), feeds_(feeds), options_(std::move(options)) {
    if (const auto device = options_.load.device;
        device && options_.compile.targets == CompileOptions().targets)
      options_.compile.targets = {describe(*device).target};
  }

  Verification run() const {
    Probe whole;
    KernelsOfNodes kernels;
    const auto note = [&](const auto&... names) { kernels.emplace(names...); };
    const Program program = build(whole, options_.compile, options_.load, {.noteKernel = note});
    const Feeds outputs = outputsOf(program);
    Verification result{program.device(), program.target(), withUnfused(program, outputs, {})};
    for (const auto& [name, expected] : options_.expected) {
      if (!outputs.contains(name)) fail("the model has no output '", name, "' to expect a value of");
      const Tensor& actual = outputs.at(name);
      if (actual.dtype() != expected.dtype())
        fail("output '", name, "' is ", actual.dtype(), ", but its expected value is ", expected.dtype());
      result.withExpected.push_back(compare(name, actual, expected));
    }
    if (whole.hasUnseededNodes && !result.withExpected.empty()) {
      Probe reseeded{.seed = 1 << 22};
      const Feeds others = outputsOf(optimised(reseeded));
      for (Comparison& output : result.withExpected)
        output.isRandom = relativeError(others.at(output.tensor), outputs.at(output.tensor)) != 0;
    }
    if (const auto wrong = firstWrong(result.withUnfused))
      result.divergence = locate(program, whole, kernels, *wrong);
    return result;
  }

 private:
  Program build(Probe& probe, const CompileOptions& options, const LoadOptions& loadOptions,
                const PipelineMode& mode) const {
    const auto write = [&](ArtifactWriter& writer) {
      compileGraph([&] { return importOnnx(model_, options, &probe); }, options, writer, mode);
    };
    return load(writtenInMemory(model_.string(), write), loadOptions);
  }

  Program optimised(Probe& probe) const { return build(probe, options_.compile, options_.load, {}); }

  Feeds outputsOf(const Program& program) const {
    Feeds outputs;
    for (const auto [spec, tensor] : llvm::zip(program.outputs(), program.run(feeds_)))
      outputs[spec.name] = tensor.to({});
    return outputs;
  }

  Comparison compare(const std::string& name, const Tensor& actual, const Tensor& expected) const {
    return {name, relativeError(actual, expected),
            options_.tolerance.value_or(usualTolerance(actual.dtype(), options_.compile.precision))};
  }

  std::vector<Comparison> withUnfused(const Program& program, const Feeds& outputs, Probe probe) const {
    CompileOptions plain = options_.compile;
    plain.targets = CompileOptions().targets;
    plain.precision = Precision::f32;
    plain.dumpDirectory.clear();
    const Feeds expected =
        outputsOf(build(probe, plain, {.threads = options_.load.threads}, {.fuses = false}));
    std::vector<Comparison> comparisons;
    for (const TensorSpec& spec : program.outputs())
      comparisons.push_back(compare(spec.name, outputs.at(spec.name), expected.at(spec.name)));
    return comparisons;
  }

  static std::optional<Comparison> firstWrong(const std::vector<Comparison>& comparisons) {
    const auto wrong = llvm::find_if_not(comparisons, std::mem_fn(&Comparison::agrees));
    return wrong == comparisons.end() ? std::nullopt : std::optional(*wrong);
  }

  // Cutting the model short, unlike adding outputs to it, leaves the kernels before the cut as they were.
  Divergence locate(const Program& program, const Probe& whole, const KernelsOfNodes& kernels,
                    Comparison wrong) const {
    size_t agreeing = 0;
    size_t differing = whole.nodes.size();
    if (differing == 0) return {"the model's input", wrong};
    while (differing - agreeing > 1) {
      const size_t middle = (agreeing + differing) / 2;
      Probe cut{.nodeCount = middle};
      const Program part = optimised(cut);
      if (const auto found = firstWrong(withUnfused(part, outputsOf(part), cut)))
        std::tie(differing, wrong) = std::pair(middle, *found);
      else
        agreeing = middle;
    }
    Divergence divergence{whole.nodes[differing - 1], wrong};
    for (const StepProfile& step : program.profile(feeds_, 1))
      if (kernels.contains({divergence.node, step.kernel, step.label})) divergence.step = step;
    return divergence;
  }

  const std::filesystem::path& model_;
  const Feeds& feeds_;
  VerifyOptions options_;
};

}  // namespace

Verification verify(const std::filesystem::path& model, const Feeds& feeds, const VerifyOptions& options) {
  if (options.tolerance && !(*options.tolerance >= 0)) fail("the tolerance cannot be ", *options.tolerance);
  return Verifier(model, feeds, options).run();
}

}  // namespace planish
