// Calls the functions that run on the host between two blocks.
#pragma once

#include <span>

#include "runtime/artifact.h"
#include "runtime/variable.h"

namespace planish {

// `variables` are on `device`.
void callHost(const format::CallT& call, std::span<const int64_t> slots, std::span<Variable> variables,
              Device device);

}  // namespace planish
