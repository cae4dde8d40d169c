#include "runtime/artifact_layout.h"

#ifdef __x86_64__
#include <xxh_x86dispatch.h>  // It makes XXH3_64bits use the widest vectors there are.
#else
#define XXH_INLINE_ALL
#include <xxhash.h>
#endif

#include <algorithm>
#include <vector>

#include "planish/error.h"
#include "runtime/parallel.h"

namespace planish {

uint64_t ArtifactHeader::computeChecksum() const {
  return checksum(std::as_bytes(std::span(this, 1)).first(offsetof(ArtifactHeader, headerChecksum)));
}

uint64_t checksum(std::span<const std::byte> bytes) { return XXH3_64bits(bytes.data(), bytes.size()); }

uint64_t chunkedChecksum(std::span<const std::byte> bytes,
                         const std::function<void(std::span<const std::byte>)>& afterChunk) {
  constexpr size_t kChunkBytes = size_t{8} << 20;
  std::vector<uint64_t> sums((bytes.size() + kChunkBytes - 1) / kChunkBytes);
  forEachInParallel(sums.size(), [&](size_t index) {
    const size_t start = index * kChunkBytes;
    const auto chunk = bytes.subspan(start, std::min(kChunkBytes, bytes.size() - start));
    sums[index] = checksum(chunk);
    if (afterChunk) afterChunk(chunk);
  });
  return checksum(std::as_bytes(std::span(sums)));
}

bool startsAsArtifact(std::span<const std::byte> bytes) {
  const auto magic = std::as_bytes(std::span(kArtifactMagic));
  return bytes.size() >= magic.size() && std::ranges::equal(bytes.first(magic.size()), magic);
}

void refuseToReplaceModel(const std::filesystem::path& path) {
  std::error_code absent;
  if (path.filename().string().find(".onnx") == std::string::npos || path.extension() == ".pln" ||
      !std::filesystem::is_regular_file(path, absent))
    return;
  if (!startsAsArtifact(MappedFile(path).bytes()))
    fail("cannot write '", path.string(), "': it is part of an ONNX model. Choose a name that ends in .pln");
}

}  // namespace planish
