// Runs several requests as one batch.
#include <algorithm>
#include <cstring>

#include "planish/program.h"

namespace planish {
namespace {

Shape stridesOf(const Shape& shape) {
  Shape strides(shape.size(), 1);
  for (size_t axis = shape.size(); axis-- > 1;) strides[axis - 1] = strides[axis] * shape[axis];
  return strides;
}

// Returns the end of what it read.
const std::byte* place(std::byte* to, std::span<const int64_t> strides, const std::byte* from,
                       std::span<const int64_t> shape, int64_t width) {
  if (shape.size() == 1) {
    std::copy_n(from, shape[0] * width, to);
    return from + shape[0] * width;
  }
  for (int64_t index = 0; index < shape[0]; ++index)
    from = place(to + index * strides[0] * width, strides.subspan(1), from, shape.subspan(1), width);
  return from;
}

// One after another along the first axis, with zeros after those that are shorter along the others.
Tensor joinedAndPadded(const TensorSpec& spec, const std::vector<Tensor>& parts, bool mayPad) {
  if (spec.shape.empty() || spec.shape[0] >= 0)
    fail("input '", spec.name, "' has no dynamic first axis to batch along");
  Shape shape = parts[0].shape();
  int64_t rows = 0;
  for (const Tensor& part : parts) {
    if (!mayPad && !std::equal(shape.begin() + 1, shape.end(), part.shape().begin() + 1))
      fail("input '", spec.name, "' is ", shapeText(parts[0].shape()), " in one request and ",
           shapeText(part.shape()), " in another. To pad them, name the input that masks the padding");
    std::ranges::transform(shape, part.shape(), shape.begin(), std::ranges::max);
    rows += part.shape()[0];
  }
  shape[0] = rows;
  const Tensor all(spec.dtype, shape);
  std::memset(all.data(), 0, all.bytes());
  const Shape strides = stridesOf(shape);
  auto* next = static_cast<std::byte*>(all.data());
  for (const Tensor& part : parts) {
    place(next, strides, static_cast<const std::byte*>(part.data()), part.shape(), byteWidth(spec.dtype));
    next += part.shape()[0] * strides[0] * byteWidth(spec.dtype);
  }
  return all;
}

}  // namespace

std::vector<std::vector<Tensor>> runBatch(const Program& program, std::span<const Feeds> requests,
                                          std::string_view mask) {
  if (!mask.empty()) inputIndex(program.inputs(), mask);
  if (requests.empty()) return {};
  Context context(program);
  std::vector<std::vector<Shape>> alone;
  for (const Feeds& request : requests) alone.push_back(context.outputShapes(program.order(request)));
  Feeds batch;
  for (const TensorSpec& spec : program.inputs()) {
    std::vector<Tensor> parts;
    for (const Feeds& request : requests) parts.push_back(request.at(spec.name).to({}));
    batch[spec.name] = joinedAndPadded(spec, parts, !mask.empty());
  }

  std::vector<std::vector<Tensor>> results(requests.size());
  for (size_t output = 0; const Tensor& all : program.run(batch)) {
    const auto failToSplit = [&] {
      fail("output '", program.outputs()[output].name, "' does not have the requests along its first axis");
    };
    const Shape strides = stridesOf(all.shape());
    int64_t row = 0;
    for (size_t request = 0; request < requests.size(); ++request) {
      const Shape& shape = alone[request][output];
      if (shape.empty() || row + shape[0] > all.shape()[0] ||
          !std::ranges::equal(shape, all.shape(), std::less_equal()))
        failToSplit();
      void* start = static_cast<std::byte*>(all.data()) + row * strides[0] * byteWidth(all.dtype());
      results[request].push_back(
          Tensor::fromStrided({all.dtype(), shape, start}, strides, std::make_shared<Tensor>(all)));
      row += shape[0];
    }
    if (row != all.shape()[0]) failToSplit();
    ++output;
  }
  return results;
}

}  // namespace planish
