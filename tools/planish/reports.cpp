#include "reports.h"

#include <algorithm>
#include <iomanip>
#include <iostream>
#include <nlohmann/json.hpp>

#include "planish/printable.h"
#include "planish/text.h"

namespace planish::tool {
namespace {

using Json = nlohmann::ordered_json;
using Row = std::vector<std::string>;

void print(const Json& value) {
  std::cout << value.dump(2, ' ', /*ensure_ascii=*/true, Json::error_handler_t::replace) << '\n';
}

// The first `numeric` columns are aligned to the right.
void printTable(std::vector<Row> rows, size_t numeric = 0) {
  for (Row& row : rows) std::ranges::transform(row, row.begin(), printable);
  std::vector<size_t> widths(rows.empty() ? 0 : rows.front().size());
  for (const Row& row : rows)
    for (size_t column = 0; column < row.size(); ++column)
      widths[column] = std::max(widths[column], row[column].size());
  for (const Row& row : rows) {
    std::string line;
    for (size_t column = 0; column < row.size(); ++column) {
      const std::string padding(widths[column] - row[column].size(), ' ');
      line += "  " + (column < numeric ? padding + row[column] : row[column] + padding);
    }
    std::cout << line.erase(line.find_last_not_of(' ') + 1) << '\n';
  }
}

std::string fixed(double value, int decimals) {
  return toText(std::fixed, std::setprecision(decimals), value);
}

std::string bytesText(int64_t bytes) {
  if (bytes < 1000) return toText(bytes, " B");
  return bytes < 1'000'000 ? fixed(bytes / 1e3, 1) + " kB" : fixed(bytes / 1e6, 1) + " MB";
}

std::string shapesText(const std::vector<TensorSpec>& inputs, const std::vector<Shape>& shapes) {
  std::vector<std::string> parts(inputs.size());
  for (size_t index = 0; index < inputs.size(); ++index)
    parts[index] = inputs[index].name + " " + shapeText(shapes[index]);
  return parts.empty() ? "no inputs" : printable(joined(parts));
}

Json shapesJson(const std::vector<TensorSpec>& inputs, const std::vector<Shape>& shapes) {
  Json object = Json::object();
  for (size_t index = 0; index < inputs.size(); ++index) object[inputs[index].name] = shapes[index];
  return object;
}

Json capabilitiesJson(const Capabilities& found) {
  Json dtypes = Json::array();
  for (const DType dtype : found.dtypes) dtypes.push_back(info(dtype).name);
  Json object{{"name", found.device.name()},
              {"type", nameOf(found.type)},
              {"model", found.model},
              {"version", found.version},
              {"target", found.target},
              {"features", found.features},
              {"processors", found.processors},
              {"threads", found.threads},
              {"total_bytes", found.totalBytes},
              {"free_bytes", found.freeBytes ? Json(*found.freeBytes) : Json()},
              {"max_rank", found.maxRank},
              {"max_tensor_bytes", found.maxTensorBytes},
              {"dtypes", dtypes},
              {"simd", found.simd},
              {"tensor_cores", found.tensorCores},
              {"subgroup_size", found.subgroupSize}};
  for (const auto& [name, present] : found.abilities()) object[std::string(name)] = present;
  object["operations"] = found.operations;
  object["reductions"] = found.reductions;
  object["onnx_operators"] = found.onnxOperators;
  return object;
}

Json specsJson(const std::vector<TensorSpec>& specs) {
  Json list = Json::array();
  for (const TensorSpec& spec : specs)
    list.push_back({{"name", spec.name},
                    {"dtype", info(spec.dtype).name},
                    {"shape", spec.shape},
                    {"axes", spec.axisNames}});
  return list;
}

void printSpecs(const char* title, const std::vector<TensorSpec>& specs) {
  std::cout << title << '\n';
  std::vector<Row> rows(specs.size());
  for (size_t index = 0; index < specs.size(); ++index)
    rows[index] = {specs[index].name, specs[index].typeText()};
  printTable(rows);
}

// The sum of some steps, labelled as the first.
struct StepTotal : StepProfile {
  int64_t count = 1;
};

// The slowest first.
std::vector<StepTotal> totalsByKernel(const std::vector<StepProfile>& steps) {
  std::vector<StepTotal> totals;
  for (const StepProfile& step : steps) {
    const auto total = std::ranges::find(totals, step.kernel, &StepTotal::kernel);
    if (total == totals.end()) {
      totals.push_back({step});
      continue;
    }
    ++total->count;
    total->seconds += step.seconds;
    total->flops += step.flops;
    total->bytes += step.bytes;
  }
  std::ranges::sort(totals, std::greater(), &StepTotal::seconds);
  return totals;
}

Json profileJson(const std::vector<StepTotal>& totals) {
  Json list = Json::array();
  for (const StepTotal& total : totals)
    list.push_back({{"kernel", total.kernel},
                    {"label", total.label},
                    {"steps", total.count},
                    {"seconds", total.seconds},
                    {"flops", total.flops},
                    {"bytes", total.bytes},
                    {"description", total.description}});
  return list;
}

void printProfile(const std::vector<StepTotal>& totals) {
  double allSeconds = 0;
  for (const StepTotal& total : totals) allSeconds += total.seconds;
  std::vector<Row> rows{{"ms", "share", "steps", "GFLOP/s", "GB/s", "kernel", "computes", "schedule"}};
  for (const StepTotal& total : totals) {
    const auto rate = [&](int64_t work) {
      return work > 0 && total.seconds > 0 ? fixed(work / total.seconds / 1e9, 1) : "-";
    };
    rows.push_back({fixed(total.seconds * 1e3, 4), fixed(100 * total.seconds / allSeconds, 1) + "%",
                    toText(total.count), rate(total.flops), rate(total.bytes), total.kernel, total.label,
                    total.description});
  }
  printTable(rows, 5);
}

Json inspectionJson(const Inspection& inspection) {
  const ArtifactInfo& artifact = inspection.artifact;
  Json targets = Json::array();
  for (const TargetInfo& target : artifact.targets) {
    Json kernels = Json::array();
    for (const KernelInfo& kernel : target.kernels)
      kernels.push_back(
          {{"kernel", kernel.symbol}, {"steps", kernel.steps}, {"description", kernel.description}});
    Json memory;
    if (!inspection.memory.empty()) {
      const PlannedMemory& planned = inspection.memory[targets.size()];
      memory = {{"arena_bytes", planned.arenaBytes},
                {"scratch_bytes_per_thread", planned.scratchBytesPerThread}};
    }
    targets.push_back({{"name", target.name},
                       {"features", target.features},
                       {"code_bytes", target.codeBytes},
                       {"steps", target.steps},
                       {"memory", memory},
                       {"kernels", kernels}});
  }
  return {{"inputs", specsJson(artifact.inputs)},
          {"outputs", specsJson(artifact.outputs)},
          {"weight_bytes", artifact.weightBytes},
          {"shapes", shapesJson(artifact.inputs, inspection.shapes)},
          {"targets", targets}};
}

void printTarget(const Inspection& inspection, size_t index) {
  const TargetInfo& target = inspection.artifact.targets[index];
  std::cout << "\ntarget " << target.name << ": " << target.kernels.size() << " kernels, " << target.steps
            << " steps, " << bytesText(target.codeBytes) << " of code\n";
  if (!target.features.empty()) std::cout << "needs " << joined(target.features) << '\n';
  std::cout << "memory for " << shapesText(inspection.artifact.inputs, inspection.shapes) << ": ";
  if (inspection.memory.empty()) {
    std::cout << "give other sizes with --shape, since " << printable(inspection.whyNoMemory) << '\n';
  } else {
    const PlannedMemory& planned = inspection.memory[index];
    std::cout << bytesText(planned.arenaBytes);
    if (planned.scratchBytesPerThread > 0)
      std::cout << ", and " << bytesText(planned.scratchBytesPerThread) << " for each thread";
    std::cout << '\n';
  }
  std::vector<Row> rows{{"steps", "kernel", "schedule"}};
  for (const KernelInfo& kernel : target.kernels)
    rows.push_back({toText(kernel.steps), kernel.symbol, kernel.description});
  printTable(rows, 1);
}

Json comparisonJson(const Comparison& comparison) {
  return {{"name", comparison.tensor},
          {"error", comparison.error},
          {"tolerance", comparison.tolerance},
          {"random", comparison.isRandom},
          {"agrees", comparison.agrees()}};
}

Json verificationJson(const Verification& verification) {
  Json report{{"device", verification.device.name()},
              {"target", verification.target},
              {"passed", verification.passed()},
              {"unfused", Json::array()},
              {"expected", Json::array()},
              {"divergence", nullptr}};
  for (const Comparison& output : verification.withUnfused)
    report["unfused"].push_back(comparisonJson(output));
  for (const Comparison& output : verification.withExpected)
    report["expected"].push_back(comparisonJson(output));
  if (const auto& found = verification.divergence)
    report["divergence"] = {{"node", found->node},
                            {"tensor", comparisonJson(found->tensor)},
                            {"kernel", found->step.kernel},
                            {"label", found->step.label},
                            {"description", found->step.description}};
  return report;
}

std::string errorText(double error) { return toText(std::setprecision(2), error); }

void printComparisons(const char* title, const std::vector<Comparison>& comparisons) {
  if (comparisons.empty()) return;
  std::cout << title << '\n';
  std::vector<Row> rows{{"output", "error", "tolerance", ""}};
  for (const Comparison& output : comparisons)
    rows.push_back({output.tensor, errorText(output.error), errorText(output.tolerance),
                    output.isRandom   ? "not checked: it is random and has no seed"
                    : output.agrees() ? "ok"
                                      : "DIFFERS"});
  printTable(rows);
}

}  // namespace

void reportVerify(const Verification& verification, bool json) {
  if (json) return print(verificationJson(verification));
  std::cout << "target " << verification.target << " on " << verification.device.name() << '\n';
  printComparisons("against the unfused program on the CPU", verification.withUnfused);
  printComparisons("against the expected outputs", verification.withExpected);
  const auto& found = verification.divergence;
  if (!found) return;
  std::cout << "first to diverge: " << printable(found->node) << ", by " << errorText(found->tensor.error)
            << " in '" << printable(found->tensor.tensor) << "'\n";
  if (!found->step.label.empty())
    std::cout << "  in " << found->step.kernel << " for " << printable(found->step.label) << ": "
              << found->step.description << '\n';
}

void reportCompile(const std::filesystem::path& file, const std::vector<std::string>& targets, double seconds,
                   bool json) {
  const auto bytes = static_cast<int64_t>(std::filesystem::file_size(file));
  if (json)
    return print({{"file", file.string()}, {"bytes", bytes}, {"targets", targets}, {"seconds", seconds}});
  std::cout << "wrote " << file.string() << " (" << bytesText(bytes) << ") for " << joined(targets) << " in "
            << fixed(seconds, 2) << " s\n";
}

void reportRun(const std::vector<OutputSummary>& outputs, bool json) {
  if (json) {
    Json list = Json::array();
    for (const OutputSummary& output : outputs) {
      Json first = Json::array();
      for (const std::string& element : output.first)
        first.push_back(Json::accept(element) ? Json::parse(element) : Json());
      list.push_back({{"name", output.name},
                      {"dtype", info(output.dtype).name},
                      {"shape", output.shape},
                      {"min", output.min},
                      {"max", output.max},
                      {"mean", output.mean},
                      {"nans", output.nans},
                      {"first", first}});
      if (!output.file.empty()) list.back()["file"] = output.file.string();
    }
    return print({{"outputs", list}});
  }
  for (const OutputSummary& output : outputs) {
    std::cout << printable(output.name) << ": " << output.dtype << ' ' << shapeText(output.shape) << '\n';
    if (output.first.empty()) continue;
    std::cout << "  min " << output.min << ", max " << output.max << ", mean " << output.mean;
    if (output.nans > 0) std::cout << ", " << output.nans << " NaN";
    std::cout << "\n  first " << joined(output.first) << '\n';
  }
}

void reportBench(const Benchmark& benchmark, bool eachStep, bool json) {
  std::vector<StepTotal> steps(benchmark.steps.size());
  std::ranges::transform(benchmark.steps, steps.begin(),
                         [](const StepProfile& step) { return StepTotal{step}; });
  const std::vector<StepTotal> kernels = totalsByKernel(benchmark.steps);
  if (json)
    return print({{"device", benchmark.device},
                  {"target", benchmark.target},
                  {"shapes", shapesJson(benchmark.inputs, benchmark.shapes)},
                  {"runs", benchmark.runs},
                  {"seconds", benchmark.seconds},
                  {"kernels", profileJson(kernels)},
                  {"steps", profileJson(steps)}});
  std::cout << shapesText(benchmark.inputs, benchmark.shapes) << '\n'
            << fixed(benchmark.seconds * 1e3, 4) << " ms on " << benchmark.device << " (target "
            << benchmark.target << "), the median of " << benchmark.runs << " runs\n\n";
  printProfile(eachStep ? steps : kernels);
}

void reportInspect(const Inspection& inspection, bool json) {
  if (json) return print(inspectionJson(inspection));
  printSpecs("inputs", inspection.artifact.inputs);
  printSpecs("outputs", inspection.artifact.outputs);
  if (inspection.artifact.targets.empty()) return;
  std::cout << "weights " << bytesText(inspection.artifact.weightBytes) << '\n';
  for (size_t index = 0; index < inspection.artifact.targets.size(); ++index) printTarget(inspection, index);
}

void reportDevices(const std::vector<Capabilities>& devices, bool json) {
  Json present = Json::array();
  Json absent = Json::array();
  std::vector<Row> reasons;
  for (const Capabilities& found : devices) {
    if (found.isPresent()) {
      present.push_back(capabilitiesJson(found));
      if (!json) std::cout << found.summary() << '\n';
    } else {
      absent.push_back({{"name", found.device.name()}, {"reason", found.whyAbsent}});
      reasons.push_back({found.device.name(), found.whyAbsent});
    }
  }
  if (json) return print({{"devices", present}, {"absent", absent}});
  if (!reasons.empty()) std::cout << "absent\n";
  printTable(reasons);
}

}  // namespace planish::tool
