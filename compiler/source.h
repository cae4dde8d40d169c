// From anything that can be compiled to a loaded program, through the cache and the choice of a device.
#pragma once

#include <functional>
#include <memory>
#include <string>

#include "compiler/artifact_writer.h"
#include "compiler/cache.h"
#include "compiler/pipeline.h"
#include "planish/program.h"

namespace planish {

struct Source {
  // For messages.
  std::string name;
  // Adds all that the artifact depends on beside the options, as it is at the time of the call. Without this,
  // nothing is cached.
  std::function<void(CacheKey&)> identify;
  // Is called again, with fewer targets, if it fails and there is a choice of devices.
  std::function<void(const CompileOptions&, ArtifactWriter&, const PipelineMode&)> compile;
};

Source onnxSource(const std::filesystem::path& model);

std::shared_ptr<const Artifact> artifactOf(const Source& source, const CompileOptions& options);

// `artifact` is replaced only once the new one is whole.
void compileToFile(const Source& source, const std::filesystem::path& artifact,
                   const CompileOptions& options);

// Targets left at their default follow `loadOptions`.
Program compileAndLoad(const Source& source, CompileOptions options, LoadOptions loadOptions);

}  // namespace planish
