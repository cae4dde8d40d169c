// Artifacts kept on disk for later processes. Whatever goes wrong with it costs only a compile.
#pragma once

#include <llvm/Support/BLAKE3.h>

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "planish/options.h"
#include "runtime/artifact.h"

namespace planish {

// A digest of all that an artifact depends on. It is cryptographic, since models are not trusted.
class CacheKey {
 public:
  // Starts from this build of the compiler, the options, and the hardware that their targets stand for.
  explicit CacheKey(const CompileOptions& options);

  void add(std::string_view text);
  // Large data is shared among threads. `file` holds it, if one does, and is left out of resident memory.
  void add(std::span<const std::byte> bytes, const MappedFile* file = nullptr);
  std::string text() const;

 private:
  llvm::BLAKE3 hasher_;
};

class Cache {
 public:
  // Nothing if it is turned off, or has no folder that is this user's alone.
  static std::optional<Cache> open(const CacheOptions& options);

  // Null if there is none, or it is damaged.
  std::shared_ptr<const Artifact> find(const std::string& key) const;
  void store(const std::string& key, const Artifact& artifact) const;
  // Drivers keep their pipelines here too, within the same limits.
  const std::filesystem::path& folder() const { return folder_; }

 private:
  Cache(std::filesystem::path folder, int64_t maxBytes) : folder_(std::move(folder)), maxBytes_(maxBytes) {}
  std::filesystem::path pathOf(const std::string& key) const { return folder_ / (key + ".pln"); }
  void trim() const;

  std::filesystem::path folder_;
  int64_t maxBytes_;
};

}  // namespace planish
