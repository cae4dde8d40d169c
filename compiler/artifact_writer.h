// Streams a .pln into a file, one constant at a time, so that the weights are never all in memory.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>

#include "runtime/artifact_generated.h"
#include "runtime/os.h"

namespace planish {

class ArtifactWriter {
 public:
  // `file` is empty: a ReplacementFile's for a compile to disk, an anonymous one for a compile in memory.
  explicit ArtifactWriter(const File& file) : file_(file) {}

  // `fill` gets zeroed memory on a kBufferAlignment boundary. Several threads may call this at once.
  format::Constant addConstant(size_t bytes, const std::function<void(std::span<std::byte>)>& fill);

  void finish(const format::ProgramT& program);

 private:
  const File& file_;
  std::atomic<uint64_t> weightBytes_ = 0;
};

}  // namespace planish
