// The host functions behind planish/distributed.h, over Open MPI.
#pragma once

#include <span>
#include <string_view>

#include "planish/tensor.h"

namespace planish {

// It is followed by "sum", "min", "max", "gather" or "broadcast". That one takes its root as a second input.
inline constexpr std::string_view kCollectivePrefix = "planish.mpi.";

void runCollective(std::string_view name, std::span<const TensorView> inputs,
                   std::span<const TensorView> outputs);
bool isMpiInstalled();

}  // namespace planish
