// Where things are in a .pln file: a header, the weights, then the description (a FlatBuffer).
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <span>

#include "runtime/kernel_abi.h"

namespace planish {

inline constexpr std::array<char, 8> kArtifactMagic{'P', 'L', 'A', 'N', 'I', 'S', 'H', '\0'};
inline constexpr uint64_t kArtifactVersion = 1;

// Constants' offsets count from here.
inline constexpr uint64_t kWeightsOffset = kBufferAlignment;
// Kernels may read this far past the end of a constant.
inline constexpr uint64_t kWeightsSlack = 128;

constexpr size_t alignedBufferBytes(size_t bytes) {
  return (bytes + kBufferAlignment - 1) / kBufferAlignment * kBufferAlignment;
}

// Little-endian, and followed by zeros up to the weights.
struct ArtifactHeader {
  std::array<char, 8> magic = kArtifactMagic;
  uint64_t version = kArtifactVersion;
  // The description follows the weights directly, and ends the file.
  uint64_t weightBytes = 0;
  uint64_t descriptionBytes = 0;
  uint64_t weightsChecksum = 0;
  uint64_t descriptionChecksum = 0;
  std::array<uint64_t, 9> reserved{};
  uint64_t headerChecksum = 0;

  uint64_t computeChecksum() const;
};
static_assert(sizeof(ArtifactHeader) == kWeightsOffset);

uint64_t checksum(std::span<const std::byte> bytes);

// The checksum of the checksums of fixed-size chunks, so that threads can share the work.
uint64_t chunkedChecksum(std::span<const std::byte> bytes,
                         const std::function<void(std::span<const std::byte>)>& afterChunk = {});

bool startsAsArtifact(std::span<const std::byte> bytes);

// Fails if an artifact written to `path` would destroy an ONNX model, or the weights that lie beside one.
void refuseToReplaceModel(const std::filesystem::path& path);

}  // namespace planish
