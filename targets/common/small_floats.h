// Conversions between float32 and the integers that hold float16, or floats of up to 8 bits.
#pragma once

#include "targets/common/code.h"

namespace planish::codegen {

Val decodeSmallFloat(Val bytes, DType dtype);
// Rounds to nearest, with ties to even, or up for float8_e8m0fnu. It saturates only if the type has no NaN.
Val encodeSmallFloat(Val x, DType dtype);

}  // namespace planish::codegen
