// What the commands print on standard output: text for people, or JSON.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "planish/planish.h"
#include "planish/verify.h"

namespace planish::tool {

struct OutputSummary {
  std::string name;
  DType dtype = DType::f32;
  Shape shape;
  // They leave NaNs out, and are NaN if there is nothing else.
  double min = 0;
  double max = 0;
  double mean = 0;
  int64_t nans = 0;
  // The first few elements, as JSON.
  std::vector<std::string> first;
  std::filesystem::path file;
};

struct Benchmark {
  std::string device;
  std::string target;
  std::vector<TensorSpec> inputs;
  std::vector<Shape> shapes;
  int runs = 0;
  double seconds = 0;
  std::vector<StepProfile> steps;
};

struct Inspection {
  ArtifactInfo artifact;
  std::vector<Shape> shapes;
  // One for each target. If the shapes do not suit the model there are none, and `whyNoMemory` says why.
  std::vector<PlannedMemory> memory;
  std::string whyNoMemory;
};

void reportCompile(const std::filesystem::path& file, const std::vector<std::string>& targets, double seconds,
                   bool json);
void reportRun(const std::vector<OutputSummary>& outputs, bool json);
void reportBench(const Benchmark& benchmark, bool eachStep, bool json);
void reportVerify(const Verification& verification, bool json);
void reportInspect(const Inspection& inspection, bool json);
void reportDevices(const std::vector<Capabilities>& devices, bool json);

}  // namespace planish::tool
