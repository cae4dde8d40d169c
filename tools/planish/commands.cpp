#include "commands.h"

#include <strings.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <functional>
#include <set>

#include "inputs.h"
#include "npy.h"
#include "planish/elements.h"
#include "planish/planish.h"
#include "planish/printable.h"
#include "progress.h"
#include "reports.h"

namespace planish::tool {
namespace {

namespace fs = std::filesystem;

constexpr size_t kElementsShown = 8;

CompileOptions compileOptions(const Request& request, const Progress& progress) {
  CompileOptions options{.maxInstructionSet = request.maxInstructionSet,
                         .subgroups = !request.noSubgroups,
                         .tensorCores = !request.noTensorCores,
                         .tune = request.tune,
                         .dumpDirectory = request.dump,
                         .cache = {.enabled = !request.noCache},
                         .progress = std::bind_front(&Progress::show, &progress)};
  if (!request.targets.empty()) options.targets = request.targets;
  if (!request.precision.empty()) options.precision = parsePrecision(request.precision);
  return options;
}

bool isModel(const fs::path& file) { return strcasecmp(file.extension().c_str(), ".onnx") == 0; }

LoadOptions loadOptions(const Request& request) {
  LoadOptions options{.threads = request.threads};
  if (!request.device.empty()) options.device = Device::parse(request.device);
  for (const std::string& name : request.order) options.selection.order.push_back(Device::parse(name));
  if (!request.preset.empty()) options.selection.preset = parsePreset(request.preset);
  options.selection.allowFallback = request.allowFallback;
  if (request.memoryLimit)
    for (const DeviceInfo& found : devices()) setMemoryLimit(found.device, request.memoryLimit);
  return options;
}

Program openProgram(const Request& request) {
  const LoadOptions options = loadOptions(request);
  const Progress progress;
  if (isModel(request.file)) return compile(request.file, compileOptions(request, progress), options);
  if (!request.targets.empty() || !request.precision.empty() || !request.dump.empty())
    fail("--target, --precision and --dump need an .onnx file to compile, not '", request.file.string(), "'");
  if (!request.maxInstructionSet.empty() || request.noSubgroups || request.noTensorCores || request.tune)
    fail("the instructions in '", request.file.string(), "' were chosen when it was compiled");
  progress.show("loading");
  return load(request.file, options);
}

OutputSummary summarise(const std::string& name, const Tensor& tensor) {
  OutputSummary summary{
      .name = name, .dtype = tensor.dtype(), .shape = tensor.shape(), .min = NAN, .max = NAN};
  double sum = 0;
  visitElements(decoded(tensor), [&]<class Element>(std::span<Element> elements) {
    for (const Element element : elements) {
      const auto value = static_cast<double>(element);
      summary.min = std::fmin(summary.min, value);
      summary.max = std::fmax(summary.max, value);
      if (std::isnan(value))
        ++summary.nans;
      else
        sum += value;
      if (summary.first.size() == kElementsShown) continue;
      if constexpr (std::is_integral_v<Element>)
        summary.first.push_back(std::to_string(element));
      else
        summary.first.push_back(toText(value));
    }
  });
  summary.mean =
      std::isnan(summary.min) ? NAN : sum / static_cast<double>(tensor.elementCount() - summary.nans);
  return summary;
}

// An output may be named like a path, or differ from another only in what a file's name cannot hold.
std::string npyName(std::string stem, std::set<std::string>& taken) {
  constexpr size_t kLongestStem = 200;
  std::ranges::replace_if(stem, [](unsigned char letter) { return letter == '/' || letter < ' '; }, '_');
  stem = printable(stem).substr(0, kLongestStem);
  std::string name = stem + ".npy";
  for (int copy = 2; !taken.insert(name).second; ++copy) name = toText(stem, "-", copy, ".npy");
  return name;
}

}  // namespace

void compileCommand(const Request& request) {
  const auto start = std::chrono::steady_clock::now();
  const char* usual = std::ranges::count(request.targets, "wasm") != 0 ? ".wasm" : ".pln";
  const fs::path output =
      request.output.empty() ? fs::path(request.file).replace_extension(usual) : request.output;
  std::vector<std::string> targets;
  {
    const Progress progress;
    CompileOptions options = compileOptions(request, progress);
    options.outputs = request.outputs;
    options.lastPositionOnly = request.lastPositionOnly;
    for (const std::string& pair : request.state) {
      const size_t equals = pair.find('=');
      if (equals == std::string::npos) fail("--state takes INPUT=OUTPUT, not '", pair, "'");
      options.state[pair.substr(0, equals)] = pair.substr(equals + 1);
    }
    options.shapes = parseShapes(request.shapes);
    compileToFile(request.file, output, options);
    targets = options.targets;
  }
  const std::chrono::duration<double> taken = std::chrono::steady_clock::now() - start;
  if (output.extension() != ".a" && targets[0] != "wasm") {
    targets.clear();
    for (const TargetInfo& target : inspect(output).targets) targets.push_back(target.name);
  }
  reportCompile(output, targets, taken.count(), request.json);
}

void runCommand(const Request& request) {
  Feeds feeds = readInputs(request.inputs);
  const Program program = openProgram(request);
  nameSmallTypes(feeds, program.inputs());
  const std::vector<Tensor> outputs = program.run(feeds);

  std::error_code error;
  if (!request.output.empty()) fs::create_directories(request.output, error);
  if (error) fail("cannot make the folder '", request.output.string(), "': ", error.message());
  std::vector<OutputSummary> summaries;
  std::set<std::string> fileNames;
  for (size_t index = 0; index < outputs.size(); ++index) {
    OutputSummary& summary = summaries.emplace_back(summarise(program.outputs()[index].name, outputs[index]));
    if (request.output.empty()) continue;
    summary.file = request.output / npyName(summary.name, fileNames);
    writeNpy(summary.file, outputs[index]);
  }
  reportRun(summaries, request.json);
}

void benchCommand(const Request& request) {
  Feeds feeds = readInputs(request.inputs);
  const Shapes shapes = parseShapes(request.shapes);
  const Program program = openProgram(request);
  nameSmallTypes(feeds, program.inputs());
  addMissingInputs(feeds, program.inputs(), shapes);

  Benchmark benchmark{.inputs = program.inputs(), .runs = request.runs};
  for (const TensorSpec& input : program.inputs()) benchmark.shapes.push_back(feeds.at(input.name).shape());
  {
    const Progress progress;
    progress.show("timing the model");
    benchmark.seconds = program.time(feeds, request.runs);
    progress.show("timing each step");
    benchmark.steps = program.profile(feeds, request.runs);
  }
  benchmark.device = program.selection().device.name();
  benchmark.target = program.target();
  reportBench(benchmark, request.eachStep, request.json);
}

void verifyCommand(const Request& request) {
  Feeds feeds = readInputs(request.inputs);
  VerifyOptions options{.load = loadOptions(request),
                        .tolerance = request.tolerance,
                        .expected = readTensors(request.expected, "--expect", "output")};
  const ArtifactInfo signature = inspectModel(request.file);
  nameSmallTypes(feeds, signature.inputs);
  nameSmallTypes(options.expected, signature.outputs);
  // Saved outputs say nothing about inputs that are made up.
  if (options.expected.empty()) addMissingInputs(feeds, signature.inputs, parseShapes(request.shapes));
  Verification verification;
  {
    const Progress progress;
    options.compile = compileOptions(request, progress);
    verification = verify(request.file, feeds, options);
  }
  reportVerify(verification, request.json);
  if (!verification.passed())
    fail("'", request.file.string(), "' does not agree on ", verification.device.name());
}

void inspectCommand(const Request& request) {
  Inspection inspection{isModel(request.file)
                            ? inspectModel(request.file, {.shapes = parseShapes(request.shapes)})
                            : inspect(request.file)};
  inspection.shapes = completeShapes(inspection.artifact.inputs, parseShapes(request.shapes));
  try {
    if (!isModel(request.file)) inspection.memory = plannedMemory(request.file, inspection.shapes);
  } catch (const Error& error) {
    if (!request.shapes.empty()) throw;
    // Sizes of 1 were our own choice, and a model may need more.
    inspection.whyNoMemory = error.what();
  }
  reportInspect(inspection, request.json);
}

void devicesCommand(const Request& request) {
  if (!request.device.empty())
    return reportDevices({capabilities(Device::parse(request.device))}, request.json);
  std::vector<Capabilities> all;
  const std::vector<DeviceInfo> present = devices();
  all.reserve(present.size());
  for (const DeviceInfo& found : present) all.push_back(capabilities(found.device));
  for (uint8_t number = 0; number < static_cast<uint8_t>(DeviceKind::automatic); ++number)
    if (const Device first{static_cast<DeviceKind>(number)};
        std::ranges::count(present, first, &DeviceInfo::device) == 0)
      all.push_back(capabilities(first));
  reportDevices(all, request.json);
}

}  // namespace planish::tool
