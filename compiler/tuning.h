// Chooses the schedules of a GPU's products by timing them.
#pragma once

#include "compiler/source.h"

namespace planish {

// Compiles `source`, after tuning it if the options ask for that.
void compileSource(const Source& source, const CompileOptions& options, ArtifactWriter& writer);

}  // namespace planish
