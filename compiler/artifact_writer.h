// Streams a .pln into a file, one constant at a time, so that the weights are never all in memory.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>

#include "runtime/artifact.h"

namespace planish {

class ArtifactWriter {
 public:
  // `file` is empty.
  explicit ArtifactWriter(const File& file) : file_(file) {}

  // `fill` gets zeroed memory on a kBufferAlignment boundary. Several threads may call this at once.
  format::Constant addConstant(size_t bytes, const std::function<void(std::span<std::byte>)>& fill);

  void finish(const format::ProgramT& program);

 private:
  const File& file_;
  std::atomic<uint64_t> weightBytes_ = 0;
};

// `name` is for error messages.
std::shared_ptr<const Artifact> writtenInMemory(const std::string& name,
                                                const std::function<void(ArtifactWriter&)>& write);

}  // namespace planish
