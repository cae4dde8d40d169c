// Brings a run's tensors to where kernels can use them, and back.
//
// An aligned tensor on the device is used in place. The others get a part of one device block, which a pinned
// block mirrors, so that the sizes and all the host's inputs go over in one copy, and all its outputs come
// back in another.
#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "runtime/cuda/gpu.h"
#include "runtime/driver.h"

namespace planish::cuda {

// Whether kernels can use the tensor where it is.
bool isUsedInPlace(const TensorView& tensor);

// Every method needs the device's Scope.
class Staging {
 public:
  explicit Staging(Gpu& gpu) : gpu_(gpu) {}

  // Returns the device addresses of the inputs, followed by those of the outputs and of the sizes. If the
  // output `streamed` is small, its kernel writes it to the pinned block, which saves waiting for a copy.
  std::span<void* const> place(const Arguments& arguments, std::span<const int64_t> sizes,
                               std::optional<size_t> streamed);
  void sendInputs(const Arguments& arguments, Stream stream);
  // Waits for the stream.
  void fetchOutputs(const Arguments& arguments, Stream stream) const;

 private:
  struct Part {
    size_t offset;
    size_t bytes;  // 0 for a tensor that is used in place
  };

  std::byte* onDevice(size_t offset) const { return static_cast<std::byte*>(device_.get()) + offset; }
  std::byte* onHost(size_t offset) const { return static_cast<std::byte*>(pinned_.get()) + offset; }
  // The smallest part that covers the host's tensors among the arguments from `begin` to `end`.
  Part hostPart(const Arguments& arguments, size_t begin, size_t end) const;

  Gpu& gpu_;
  size_t capacity_ = 0;
  std::shared_ptr<void> device_;
  std::shared_ptr<void> pinned_;
  std::span<const int64_t> sizes_;
  std::vector<int64_t> sentSizes_;
  bool isStreaming_ = false;
  std::vector<Part> parts_;
  std::vector<void*> addresses_;
};

}  // namespace planish::cuda
