// What each of the tool's commands does, given its parsed command line.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

namespace planish::tool {

// Options that were not given are empty.
struct Request {
  std::filesystem::path file;
  std::filesystem::path output;
  bool json = false;

  std::vector<std::string> targets;
  std::string precision;
  std::vector<std::string> state;  // INPUT=OUTPUT
  std::vector<std::string> lastPositionOnly;
  std::vector<std::string> outputs;
  std::filesystem::path dump;
  std::string maxInstructionSet;
  bool noSubgroups = false;
  bool noTensorCores = false;
  bool tune = false;
  bool noCache = false;

  std::vector<std::string> inputs;  // NAME=FILE
  std::vector<std::string> shapes;  // NAME=1x128

  std::vector<std::string> expected;  // NAME=FILE
  std::optional<double> tolerance;

  std::string device;
  std::vector<std::string> order;
  std::string preset;
  bool allowFallback = false;
  std::optional<int64_t> memoryLimit;
  int threads = 0;
  int runs = 30;
  bool eachStep = false;
};

void compileCommand(const Request& request);
void runCommand(const Request& request);
void benchCommand(const Request& request);
void verifyCommand(const Request& request);
void inspectCommand(const Request& request);
void devicesCommand(const Request& request);

}  // namespace planish::tool
