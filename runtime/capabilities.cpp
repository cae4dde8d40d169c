#include "planish/capabilities.h"

#include <algorithm>

#include "planish/text.h"
#include "runtime/artifact_layout.h"
#include "runtime/compiler_tables.h"
#include "runtime/executor.h"

namespace planish {
namespace {

// Sizes and kernels set no limit of their own. This is NumPy's oldest, and what the tests cover.
constexpr int kMaxRank = 32;

template <class Range, class Item>
bool contains(const Range& range, const Item& item) {
  return std::ranges::find(range, item) != range.end();
}

std::string mebibytes(int64_t bytes) { return toText(bytes >> 20, " MiB"); }

}  // namespace

Capabilities capabilities(Device device) {
  Capabilities found;
  try {
    found = {describe(device)};
    found.freeBytes = driverFor(device).freeBytes();
  } catch (const Error& error) {
    found = {{.device = device}, whyAbsent(device).value_or(error.what())};
    return found;
  }
  found.maxRank = kMaxRank;
  if (compilerTables != nullptr) compilerTables->describe(found);
  return found;
}

bool Capabilities::supports(std::string_view operation, DType dtype) const {
  return jit && contains(dtypes, dtype) && compilerTables->supports(*this, operation, dtype);
}

bool Capabilities::supportsReduction(std::string_view reduction, DType dtype) const {
  return contains(reductions, reduction) && supports(reduction, dtype);
}

bool Capabilities::supportsEinsum(const std::string& equation, DType dtype) const {
  return jit && contains(dtypes, dtype) && compilerTables->supportsEinsum(*this, equation, dtype);
}

std::vector<std::pair<std::string_view, bool>> Capabilities::abilities() const {
  return {{"jit", jit},
          {"autodiff", autodiff},
          {"batching", batching},
          {"sparse", sparse},
          {"mixed_precision", mixedPrecision},
          {"distributed", distributed}};
}

std::string Capabilities::summary() const {
  if (!isPresent()) return toText(device, " is absent: ", whyAbsent);
  std::vector<std::string> compute{toText(threads, device.isHost() ? " threads" : " threads in a block")};
  if (!device.isHost() && processors > 0) compute.push_back(toText(processors, " multiprocessors"));
  if (!simd.empty()) compute.push_back(simd);
  if (tensorCores) compute.emplace_back("tensor cores");
  if (subgroupSize > 0) compute.push_back(toText("subgroups of ", subgroupSize));
  std::vector<std::string_view> has;
  std::vector<std::string_view> lacks;
  for (const auto& [name, present] : abilities()) (present ? has : lacks).push_back(name);

  std::ostringstream text;
  text << device << ": " << model << " (" << nameOf(type) << ", " << version << ")";
  const auto line = [&](const char* label, const std::string& content) {
    if (!content.empty()) text << "\n  " << label << content;
  };
  line("compute   ", joined(compute));
  line("memory    ", mebibytes(totalBytes) + (freeBytes ? ", " + mebibytes(*freeBytes) + " free" : ""));
  line("tensors   ", toText("up to rank ", maxRank, " and ", mebibytes(maxTensorBytes)));
  line("types     ", joined(dtypes));
  line("features  ", joined(features));
  line("has       ", joined(has));
  line("lacks     ", joined(lacks));
  return text.str();
}

std::optional<std::string> whyCannotExecuteOn(const std::filesystem::path& file, Device device) {
  MappedFile mapped(file);
  try {
    const DeviceInfo info = describe(device);
    const auto artifact = compilerTables == nullptr || startsAsArtifact(mapped.bytes())
                              ? std::make_shared<const Artifact>(std::move(mapped))
                              : compilerTables->compileModel(file, info);
    if (std::optional<std::string> reason = whyUnfit(*artifact, info)) return reason;
    chooseExecutable(*artifact, artifact->program().executables, device);
    for (const auto& place : artifact->program().places)
      chooseExecutable(*artifact, place->executables, Device::parse(place->device));
    return std::nullopt;
  } catch (const Error& error) {
    return error.what();
  }
}

}  // namespace planish
