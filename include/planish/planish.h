// The whole C++ API. Every failure that a caller can cause is a planish::Error.
#pragma once

#include <filesystem>

#include "planish/cancel.h"
#include "planish/capabilities.h"
#include "planish/custom.h"
#include "planish/device.h"
#include "planish/distributed.h"
#include "planish/dtype.h"
#include "planish/error.h"
#include "planish/inspect.h"
#include "planish/jit.h"
#include "planish/model.h"
#include "planish/operations.h"
#include "planish/options.h"
#include "planish/program.h"
#include "planish/sparse.h"
#include "planish/tensor.h"
#include "planish/training.h"
#include "planish/transforms.h"

namespace planish {

// Compiles an ONNX model in memory and loads it. Targets left at their default follow `loadOptions.device`.
PLANISH_EXPORT Program compile(const std::filesystem::path& model, CompileOptions options = {},
                               const LoadOptions& loadOptions = {});

// Needs none of the targets' devices. `artifact` is replaced only once the new one is whole.
PLANISH_EXPORT void compileToFile(const std::filesystem::path& model, const std::filesystem::path& artifact,
                                  const CompileOptions& options = {});

// A model's signature, with no targets. It compiles nothing, and fails with every reason that would stop a
// compile.
PLANISH_EXPORT ArtifactInfo inspectModel(const std::filesystem::path& model,
                                         const CompileOptions& options = {});

}  // namespace planish
