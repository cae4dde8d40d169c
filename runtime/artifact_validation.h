// Checks that the parts of a description refer to one another correctly, which FlatBuffers' verifier cannot
// know.
#pragma once

#include <cstdint>

#include "runtime/artifact_generated.h"

namespace planish {

// Fails with the first fault. Constants must lie within `weightBytes`.
void validate(const format::ProgramT& program, uint64_t weightBytes);

}  // namespace planish
