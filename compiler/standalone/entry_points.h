// Does in generated code what the runtime does for a program of one block: it works out the sizes, checks
// them, and runs the steps on the caller's thread.
#pragma once

#include "runtime/artifact.h"
#include "targets/common/llvm_backend.h"

namespace planish {

// An object file with the weights, and the functions NAME_plan, NAME_run and NAME_signature.
std::string compileEntryPoints(const Artifact& artifact, const std::string& name,
                               const std::string& signature, codegen::Machine machine);

}  // namespace planish
