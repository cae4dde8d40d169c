// Dense row-major arrays, on the host or on a device.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "planish/device.h"
#include "planish/dtype.h"

namespace planish {

using Shape = std::vector<int64_t>;

// "[2, 3]"
PLANISH_EXPORT std::string shapeText(std::span<const int64_t> shape);

// Owns neither its shape nor its elements, so it costs nothing to make.
struct PLANISH_EXPORT TensorView {
  DType dtype = DType::f32;
  std::span<const int64_t> shape;
  void* data = nullptr;
  Device device;

  // Fails if a size is negative or the total overflows.
  size_t bytes() const;
};

// Copies of a tensor share its elements.
class PLANISH_EXPORT Tensor {
 public:
  Tensor() = default;
  // Allocates elements of undefined value.
  Tensor(DType dtype, Shape shape, Device device = {});

  // Uses the caller's memory, which `owner` may keep alive.
  static Tensor wrap(DType dtype, Shape shape, const void* data, Device device = {},
                     const std::shared_ptr<void>& owner = {});
  static Tensor copyOf(const TensorView& source);
  // For a source whose axes are `strides` elements apart: wraps it if it is dense, and otherwise makes a
  // dense copy.
  static Tensor fromStrided(const TensorView& source, std::span<const int64_t> strides,
                            const std::shared_ptr<void>& owner = {});

  DType dtype() const { return dtype_; }
  const Shape& shape() const { return shape_; }
  Device device() const { return device_; }
  void* data() const { return data_.get(); }
  size_t bytes() const { return view().bytes(); }
  size_t elementCount() const { return bytes() / byteWidth(dtype_); }
  TensorView view() const { return {dtype_, shape_, data(), device_}; }

  // The elements of a host tensor.
  template <class Element>
  std::span<Element> elements() const {
    if (!device_.isHost()) fail("cannot read a tensor on ", device_.name(), ": copy it to the host first");
    if (std::cmp_not_equal(sizeof(Element), byteWidth(dtype_)))
      fail("cannot read a ", dtype_, " tensor as elements of ", sizeof(Element), " bytes");
    return {static_cast<Element*>(data()), elementCount()};
  }

  // This tensor if it is on `device` already, otherwise a copy there.
  Tensor to(Device device) const;

 private:
  DType dtype_ = DType::f32;
  Shape shape_{0};
  Device device_;
  std::shared_ptr<void> data_;
};

}  // namespace planish
