// Programs that need no runtime: a static library with its C header, or a WebAssembly module with its loader.
#pragma once

#include <filesystem>

#include "compiler/source.h"

namespace planish {

// Whether the target is "wasm", or the file's name ends in ".a".
bool isStandalone(const std::filesystem::path& output, const CompileOptions& options);

// Also writes the header, or the loader, beside `output`.
void compileStandalone(const Source& source, const std::filesystem::path& output,
                       const CompileOptions& options);

}  // namespace planish
