// Reads and writes a host tensor's elements whatever their type.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>

#include "planish/small_types.h"
#include "planish/tensor.h"

namespace planish {

// The upper half of a float.
struct BFloat16 {
  explicit BFloat16(float value) : bits(std::bit_cast<uint32_t>(value) >> 16) {}
  explicit operator double() const { return std::bit_cast<float>(uint32_t{bits} << 16); }

  uint16_t bits;
};

// Calls `visit` with a span of the C++ type that matches the tensor's, or of the codes of a small type.
template <class Visit>
void visitElements(const Tensor& tensor, const Visit& visit) {
  switch (tensor.dtype()) {
    case DType::f16: return visit(tensor.elements<_Float16>());
    case DType::bf16: return visit(tensor.elements<BFloat16>());
    case DType::f32: return visit(tensor.elements<float>());
    case DType::f64: return visit(tensor.elements<double>());
    case DType::i8: return visit(tensor.elements<int8_t>());
    case DType::i16: return visit(tensor.elements<int16_t>());
    case DType::i32: return visit(tensor.elements<int32_t>());
    case DType::i64: return visit(tensor.elements<int64_t>());
    case DType::u16: return visit(tensor.elements<uint16_t>());
    case DType::u32: return visit(tensor.elements<uint32_t>());
    case DType::u64: return visit(tensor.elements<uint64_t>());
    default: return visit(tensor.elements<uint8_t>());
  }
}

// The same numbers in a type that C++ has.
inline Tensor decoded(const Tensor& tensor) {
  if (!isSmallType(tensor.dtype())) return tensor;
  Tensor wide(DType::f32, tensor.shape());
  std::ranges::transform(tensor.elements<uint8_t>(), wide.elements<float>().begin(),
                         [&](uint8_t code) { return static_cast<float>(valueOfCode(tensor.dtype(), code)); });
  return wide;
}

}  // namespace planish
