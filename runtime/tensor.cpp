#include "planish/tensor.h"

#include <algorithm>
#include <cstring>

#include "planish/text.h"
#include "runtime/driver.h"
#include "runtime/memory.h"

namespace planish {
namespace {

void copyElements(const TensorView& destination, const TensorView& source) {
  if (const size_t bytes = source.bytes(); bytes > 0)
    driverFor(source.device.isHost() ? destination.device : source.device)
        .copy(destination.data, source.data, bytes);
}

// How many leading axes are left once the trailing ones that lie densely are set aside.
size_t stridedAxisCount(std::span<const int64_t> shape, std::span<const int64_t> strides) {
  size_t axes = shape.size();
  for (int64_t dense = 1; axes > 0 && (shape[axes - 1] == 1 || strides[axes - 1] == dense); --axes)
    dense *= shape[axes - 1];
  return axes;
}

// Copies dense runs of `runBytes`, one for each index into `shape`, and returns the end of what it wrote.
std::byte* gather(std::byte* to, const std::byte* from, std::span<const int64_t> shape,
                  std::span<const int64_t> strides, int64_t width, size_t runBytes) {
  if (shape.empty()) return std::copy_n(from, runBytes, to);
  for (int64_t index = 0; index < shape[0]; ++index)
    to = gather(to, from + index * strides[0] * width, shape.subspan(1), strides.subspan(1), width, runBytes);
  return to;
}

}  // namespace

std::string shapeText(std::span<const int64_t> shape) { return "[" + joined(shape) + "]"; }

size_t TensorView::bytes() const {
  int64_t total = byteWidth(dtype);
  for (const int64_t size : shape)
    if (size < 0 || __builtin_mul_overflow(total, size, &total))
      fail("a tensor cannot have the shape ", shapeText(shape));
  return static_cast<size_t>(total);
}

Tensor::Tensor(DType dtype, Shape shape, Device device)
    : dtype_(dtype), shape_(std::move(shape)), device_(device) {
  data_ = allocateOn(device, bytes());
}

Tensor Tensor::wrap(DType dtype, Shape shape, const void* data, Device device,
                    const std::shared_ptr<void>& owner) {
  Tensor tensor;
  tensor.dtype_ = dtype;
  tensor.shape_ = std::move(shape);
  tensor.device_ = device;
  tensor.data_ = std::shared_ptr<void>(owner, const_cast<void*>(data));
  return tensor;
}

Tensor Tensor::copyOf(const TensorView& source) {
  Tensor copy(source.dtype, {source.shape.begin(), source.shape.end()}, source.device);
  copyElements(copy.view(), source);
  return copy;
}

Tensor Tensor::fromStrided(const TensorView& source, std::span<const int64_t> strides,
                           const std::shared_ptr<void>& owner) {
  const Shape shape(source.shape.begin(), source.shape.end());
  if (strides.size() != shape.size())
    fail("shape ", shapeText(shape), " cannot have strides ", shapeText(strides));
  const size_t axes = source.bytes() == 0 ? 0 : stridedAxisCount(shape, strides);
  if (axes == 0) return wrap(source.dtype, shape, source.data, source.device, owner);

  // The elements are gathered on the host, from the whole range that holds them.
  const int64_t width = byteWidth(source.dtype);
  int64_t lowest = 0;
  int64_t highest = 0;
  for (size_t axis = 0; axis < shape.size(); ++axis)
    (strides[axis] < 0 ? lowest : highest) += strides[axis] * (shape[axis] - 1);
  const auto* start = static_cast<const std::byte*>(source.data) + lowest * width;
  const Tensor range = wrap(source.dtype, {highest - lowest + 1}, start, source.device).to({});

  const Tensor dense(source.dtype, shape);
  const size_t runBytes = TensorView{source.dtype, source.shape.subspan(axes)}.bytes();
  gather(static_cast<std::byte*>(dense.data()), static_cast<const std::byte*>(range.data()) - lowest * width,
         source.shape.first(axes), strides, width, runBytes);
  return dense.to(source.device);
}

Tensor Tensor::to(Device device) const {
  if (device == device_) return *this;
  // Only CUDA's driver knows the memory of another device than its own.
  const bool isDirect = device.isHost() || device_.isHost() ||
                        (device.kind == DeviceKind::cuda && device_.kind == DeviceKind::cuda);
  if (!isDirect) return to({}).to(device);
  Tensor copy(dtype_, shape_, device);
  copyElements(copy.view(), view());
  return copy;
}

}  // namespace planish
