// The bytes of a graph's constants. They stay where they are, usually in a mapped file, and never enter MLIR.
#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <span>
#include <vector>

namespace planish::ir {

// Row-major, little-endian and perhaps unaligned.
struct ConstantData {
  std::span<const std::byte> bytes;
  std::shared_ptr<const void> owner;
  // If set, gives memory back until the bytes are next read.
  std::function<void(std::span<const std::byte>)> release;

  static ConstantData owning(std::vector<std::byte> bytes) {
    auto owner = std::make_shared<const std::vector<std::byte>>(std::move(bytes));
    return {*owner, owner, nullptr};
  }
};

class ConstantPool {
 public:
  int64_t add(ConstantData data) {
    entries_.push_back(std::move(data));
    return static_cast<int64_t>(entries_.size()) - 1;
  }
  const ConstantData& operator[](int64_t id) const { return entries_[id]; }

 private:
  std::deque<ConstantData> entries_;
};

}  // namespace planish::ir
