#include "compiler/source.h"

#include <algorithm>

#include "compiler/onnx/import.h"
#include "compiler/onnx/model_file.h"
#include "compiler/onnx/single_operator.h"
#include "compiler/standalone/standalone.h"
#include "compiler/tuning.h"
#include "runtime/artifact_layout.h"
#include "runtime/executor.h"

namespace planish {
namespace {

std::string keyOf(const Source& source, const CompileOptions& options) {
  CacheKey key(options);
  source.identify(key);
  return key.text();
}

// If that fails, it is null and the reason is in `problem`.
std::shared_ptr<const Artifact> tryTargets(const Source& source, CompileOptions options,
                                           std::vector<std::string> targets, std::string& problem) try {
  options.targets = std::move(targets);
  return artifactOf(source, options);
} catch (const Error& error) {
  problem = error.what();
  return nullptr;
}

std::vector<std::string> targetsOf(const Candidates& candidates) {
  std::vector<std::string> targets;
  for (const Candidate& candidate : candidates)
    if (candidate.whyNot.empty()) targets.push_back(candidate.info.target);
  return targets;
}

// Each run chooses, so one artifact has the code for all candidates that it compiles for.
Program compileForAll(const Source& source, const CompileOptions& options, const LoadOptions& loadOptions) {
  Candidates candidates = candidatesFor(loadOptions);
  std::string problem;
  std::shared_ptr<const Artifact> artifact = tryTargets(source, options, targetsOf(candidates), problem);
  if (!artifact) {
    for (Candidate& candidate : candidates)
      if (candidate.whyNot.empty()) tryTargets(source, options, {candidate.info.target}, candidate.whyNot);
    if (targetsOf(candidates).empty()) failWithoutCandidate(candidates);
    artifact = tryTargets(source, options, targetsOf(candidates), problem);
  }
  if (!artifact) fail(problem);
  return load(artifact, loadOptions, std::move(candidates));
}

Program compileForFirst(const Source& source, const CompileOptions& options, const LoadOptions& loadOptions) {
  Candidates candidates = candidatesFor(loadOptions);
  for (size_t index = 0; index < candidates.size(); ++index) {
    Candidate& candidate = candidates[index];
    if (!candidate.whyNot.empty()) continue;
    const auto artifact = tryTargets(source, options, {candidate.info.target}, candidate.whyNot);
    if (!artifact) continue;
    Candidates soFar(candidates.begin(), candidates.begin() + static_cast<ptrdiff_t>(index) + 1);
    if (std::optional<Program> program = openOnFirstOf(soFar, artifact, loadOptions)) return *program;
    candidate = soFar.back();
  }
  failWithoutCandidate(candidates);
}

}  // namespace

Source onnxSource(const std::filesystem::path& model) {
  Source source{model.string(),
                [model](CacheKey& key) {
                  for (const auto& file : importer::ModelFile(model).files())
                    file ? key.add(file->bytes(), file.get()) : key.add("absent");
                },
                [model](const CompileOptions& options, ArtifactWriter& writer, const PipelineMode& mode) {
                  compileGraph([&] { return importOnnx(model, options); }, options, writer, mode);
                }};
  // What an application's operator records is not in the file.
  if (!importer::customOperators().isEmpty()) source.identify = nullptr;
  return source;
}

std::shared_ptr<const Artifact> artifactOf(const Source& source, const CompileOptions& options) {
  const std::optional<Cache> cache =
      source.identify && options.dumpDirectory.empty() ? Cache::open(options.cache) : std::nullopt;
  const std::string key = cache ? keyOf(source, options) : "";
  if (auto found = cache ? cache->find(key) : nullptr) return found;

  auto artifact =
      writtenInMemory(source.name, [&](ArtifactWriter& writer) { compileSource(source, options, writer); });
  // A source that changed meanwhile may have given the artifact of its new content.
  if (cache && keyOf(source, options) == key) cache->store(key, *artifact);
  return artifact;
}

void compileToFile(const Source& source, const std::filesystem::path& artifact,
                   const CompileOptions& options) {
  refuseToReplaceModel(artifact);
  if (isStandalone(artifact, options)) return compileStandalone(source, artifact, options);
  ReplacementFile replacement(artifact);
  ArtifactWriter writer(replacement.file());
  compileSource(source, options, writer);
  replacement.commit();
}

Program compileAndLoad(const Source& source, CompileOptions options, LoadOptions loadOptions) {
  checkOptions(loadOptions);
  if (const std::optional<Cache> cache = Cache::open(options.cache);
      cache && loadOptions.pipelineCache.empty())
    loadOptions.pipelineCache = cache->folder();
  const bool followsDevice = options.targets == CompileOptions().targets;
  if (leavesChoice(loadOptions)) {
    if (followsDevice)
      return (choosesByTime(loadOptions) ? compileForAll : compileForFirst)(source, options, loadOptions);
  } else if (loadOptions.device) {
    // An absent device fails now, rather than after the work.
    const DeviceInfo device = describe(*loadOptions.device);
    if (followsDevice) options.targets = {device.target};
  }
  return load(artifactOf(source, options), loadOptions);
}

}  // namespace planish
