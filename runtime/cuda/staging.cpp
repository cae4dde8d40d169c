#include "runtime/cuda/staging.h"

#include <algorithm>

#include "runtime/artifact_layout.h"
#include "runtime/parallel.h"

namespace planish::cuda {

bool isUsedInPlace(const TensorView& tensor) {
  constexpr uintptr_t kKernelAlignment = 16;
  const auto address = reinterpret_cast<uintptr_t>(tensor.data);
  return !tensor.device.isHost() && address != 0 && address % kKernelAlignment == 0;
}

std::span<void* const> Staging::place(const Arguments& arguments, std::span<const int64_t> sizes,
                                      std::optional<size_t> streamed) {
  constexpr size_t kMostStreamedBytes = 1 << 20;
  sizes_ = sizes;
  parts_.clear();
  size_t total = alignedBufferBytes(sizes.size_bytes());
  for (size_t index = 0; index < arguments.size(); ++index) {
    parts_.push_back({total, isUsedInPlace(arguments[index]) ? 0 : arguments[index].bytes()});
    total += alignedBufferBytes(parts_.back().bytes);
  }
  if (total >= capacity_) {
    // Pinning is slow, so leave room for growth.
    const size_t wanted = total + total / 4 + kBufferAlignment;
    capacity_ = 0;
    sentSizes_.clear();
    device_ = pinned_ = nullptr;
    device_ = gpu_.allocate(wanted);
    pinned_ = gpu_.make(api().memFreeHost, api().memAllocHost, wanted);
    capacity_ = wanted;
  }
  addresses_.clear();
  for (size_t index = 0; index < arguments.size(); ++index)
    addresses_.push_back(isUsedInPlace(arguments[index]) ? arguments[index].data
                                                         : onDevice(parts_[index].offset));
  addresses_.push_back(onDevice(0));
  // It must be all that comes back, or there would be a copy anyway.
  const Part fetched = hostPart(arguments, arguments.inputs.size(), arguments.size());
  isStreaming_ = streamed && arguments[*streamed].device.isHost() &&
                 parts_[*streamed].bytes == fetched.bytes && fetched.bytes <= kMostStreamedBytes;
  if (isStreaming_) addresses_[*streamed] = onHost(parts_[*streamed].offset);
  return addresses_;
}

Staging::Part Staging::hostPart(const Arguments& arguments, size_t begin, size_t end) const {
  Part whole{0, 0};
  for (size_t index = begin; index < end; ++index) {
    if (!arguments[index].device.isHost()) continue;
    if (whole.bytes == 0) whole.offset = parts_[index].offset;
    whole.bytes = parts_[index].offset + parts_[index].bytes - whole.offset;
  }
  return whole;
}

void Staging::sendInputs(const Arguments& arguments, Stream stream) {
  const size_t count = arguments.inputs.size();
  for (size_t index = 0; index < count; ++index)
    if (const Part part = parts_[index]; part.bytes > 0 && arguments[index].device.isHost())
      copyInParallel(onHost(part.offset), arguments[index].data, part.bytes);
  if (const Part whole = hostPart(arguments, 0, count);
      whole.bytes > 0 || !std::ranges::equal(sizes_, sentSizes_)) {
    std::ranges::copy(std::as_bytes(sizes_), onHost(0));
    api().memcpyAsync(onDevice(0), onHost(0), std::max(whole.offset + whole.bytes, sizes_.size_bytes()),
                      stream);
    sentSizes_.assign(sizes_.begin(), sizes_.end());
  }
  for (size_t index = 0; index < count; ++index)
    if (const Part part = parts_[index]; part.bytes > 0 && !arguments[index].device.isHost())
      api().memcpyAsync(onDevice(part.offset), arguments[index].data, part.bytes, stream);
}

void Staging::fetchOutputs(const Arguments& arguments, Stream stream) const {
  const size_t first = arguments.inputs.size();
  for (size_t index = first; index < arguments.size(); ++index)
    if (const Part part = parts_[index]; part.bytes > 0 && !arguments[index].device.isHost())
      api().memcpyAsync(arguments[index].data, onDevice(part.offset), part.bytes, stream);
  if (const Part whole = hostPart(arguments, first, arguments.size()); whole.bytes > 0 && !isStreaming_)
    api().memcpyAsync(onHost(whole.offset), onDevice(whole.offset), whole.bytes, stream);
  api().streamSynchronize(stream);
  for (size_t index = first; index < arguments.size(); ++index)
    if (const Part part = parts_[index]; part.bytes > 0 && arguments[index].device.isHost())
      copyInParallel(arguments[index].data, onHost(part.offset), part.bytes);
}

}  // namespace planish::cuda
