// Binds what concerns devices: capabilities, memory, selection, streams and cancelling.
#pragma once

#include <nanobind/nanobind.h>

namespace planish {

// After Tensor, Program and the options, to which it adds.
void bindDevices(nanobind::module_& module);

}  // namespace planish
