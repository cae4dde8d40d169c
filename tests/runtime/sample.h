// A hand-made artifact, so that the runtime is tested without the compiler.
//
// From x (float32 [n, 4]) and rows (int64 [n]) it computes y = (x + [1, 2, 3, 4])[rows] in two steps, for n
// up to 5000.
#pragma once

#include <gmock/gmock.h>

#include <filesystem>
#include <functional>
#include <string>
#include <vector>

#include "planish/program.h"
#include "runtime/artifact_generated.h"

namespace planish {

struct SampleTest : testing::Test {
  SampleTest();
  ~SampleTest() override;

  // Writes `path`, after `change` has had its way with the description.
  void write(const std::function<void(format::ProgramT&)>& change = {}) const;

  const std::filesystem::path folder;
  const std::filesystem::path path = folder / "sample.pln";
};

// x counts up from 0, and rows reverses it.
Feeds sampleFeeds(int64_t n);
std::vector<float> sampleResult(int64_t n);

std::vector<float> floatsOf(const Tensor& tensor);
std::string readFile(const std::filesystem::path& path);

// The message of the Error that `action` throws.
std::string errorOf(const std::function<void()>& action);

}  // namespace planish
