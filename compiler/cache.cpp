#include "compiler/cache.h"

#include <llvm/ADT/StringExtras.h>

#include <algorithm>
#include <cstdlib>
#include <set>

#include "runtime/candidates.h"
#include "runtime/cpu/guards.h"
#include "runtime/cpu/host.h"
#include "runtime/log.h"
#include "runtime/parallel.h"

namespace planish {
namespace {

namespace fs = std::filesystem;

// Each store lists the folder.
constexpr size_t kMaxEntries = 2000;

std::string environment(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

fs::path defaultDirectory() {
  if (const fs::path own = environment("PLANISH_CACHE_DIR"); !own.empty()) return own;
  if (const fs::path shared = environment("XDG_CACHE_HOME"); shared.is_absolute()) return shared / "planish";
  if (const fs::path home = environment("HOME"); home.is_absolute()) return home / ".cache/planish";
  fail("neither PLANISH_CACHE_DIR nor HOME is set");
}

// An entry, or what a process that was killed left of one.
bool isOurs(const fs::path& path) {
  const std::string stem = path.stem();
  if (path.extension() == ".tmp") return stem.starts_with(".planish-");
  if (path.extension() == ".pipelines") return std::ranges::all_of(stem, llvm::isDigit);
  return path.extension() == ".pln" && stem.size() == size_t{2} * LLVM_BLAKE3_OUT_LEN &&
         std::ranges::all_of(stem, llvm::isHexDigit);
}

template <class Range>
void addEach(CacheKey& key, const Range& items) {
  key.add(toText(items.size()));
  for (const auto& item : items) key.add(toText(item));
}

// A target such as "cuda" stands for this machine's hardware, and constants are always folded on its CPU.
void addHardware(CacheKey& key, const std::vector<std::string>& targets) {
  const HostCpu host = hostCpu();
  key.add(toText(host.name, " ", host.l1Bytes, " ", host.l2Bytes));
  addEach(key, host.features);
  std::set<std::string> families;
  for (const std::string& target : targets) families.insert(familyOf(target));
  for (size_t number = 1; number < backendCount(); ++number) {
    const auto kind = static_cast<DeviceKind>(number);
    if (!families.contains(backendOf(kind).name)) continue;
    for (const DeviceInfo& info : devicesOf(kind)) {
      key.add(toText(info.model, " ", info.version, " ", info.target, " ", info.processors, " ", info.threads,
                     " ", info.maxTensorBytes, " ", info.tensorCores, " ", info.subgroupSize));
      addEach(key, info.features);
      addEach(key, info.dtypes);
    }
  }
}

}  // namespace

CacheKey::CacheKey(const CompileOptions& options) {
  // A new option does not compile until it is named here.
  const auto& [targets, shapes, precision, maxInstructionSet, subgroups, tensorCores, tune, outputs, state,
               lastPositionOnly, dumpDirectory, cache, progress] = options;
  add(buildIdentifier());
  add(toText(guardsPages()));
  addEach(*this, targets);
  addHardware(*this, targets);
  add(toText(shapes.size(), " ", state.size(), " ", static_cast<int>(precision), subgroups, tensorCores,
             tune));
  for (const auto& [name, shape] : shapes) {
    add(name);
    addEach(*this, shape);
  }
  for (const auto& [input, output] : state) addEach(*this, std::array{input, output});
  add(maxInstructionSet);
  addEach(*this, outputs);
  addEach(*this, lastPositionOnly);
}

void CacheKey::add(std::string_view text) {
  hasher_.update(std::to_string(text.size()) + ":");
  hasher_.update(text);
}

void CacheKey::add(std::span<const std::byte> bytes, const MappedFile* file) {
  constexpr size_t kChunkBytes = size_t{8} << 20;
  std::vector<llvm::BLAKE3Result<>> digests((bytes.size() + kChunkBytes - 1) / kChunkBytes);
  forEachInParallel(digests.size(), [&](size_t index) {
    const size_t start = index * kChunkBytes;
    const auto chunk = bytes.subspan(start, std::min(kChunkBytes, bytes.size() - start));
    digests[index] = llvm::BLAKE3::hash({reinterpret_cast<const uint8_t*>(chunk.data()), chunk.size()});
    if (file != nullptr) file->release(chunk);
  });
  add(std::to_string(bytes.size()));
  for (const auto& digest : digests) hasher_.update(digest);
}

std::string CacheKey::text() const { return llvm::toHex(llvm::BLAKE3(hasher_).final(), true); }

std::optional<Cache> Cache::open(const CacheOptions& options) {
  if (options.maxBytes < 0) fail("the cache cannot hold ", options.maxBytes, " bytes");
  if (!options.enabled || environment("PLANISH_CACHE") == "0") return std::nullopt;
  try {
    const fs::path folder = (options.directory.empty() ? defaultDirectory() : options.directory) / "programs";
    makePrivateFolder(folder);
    return Cache(folder, options.maxBytes);
  } catch (const Error& error) {
    log(LogLevel::info, "the cache is not used: ", error.what());
    return std::nullopt;
  }
}

std::shared_ptr<const Artifact> Cache::find(const std::string& key) const try {
  const File file = File::openForReading(pathOf(key));
  // It holds machine code, and others may be able to swap the folder for their own.
  if (!file.isPrivate()) fail("'", file.name(), "' is not this user's alone");
  auto artifact = std::make_shared<const Artifact>(MappedFile(file));
  artifact->verifyWeights();
  std::error_code readOnly;
  fs::last_write_time(pathOf(key), fs::file_time_type::clock::now(), readOnly);
  log(LogLevel::info, "found ", file.name());
  return artifact;
} catch (const Error& error) {
  log(LogLevel::info, "not cached: ", error.what());
  return nullptr;
}

void Cache::store(const std::string& key, const Artifact& artifact) const try {
  const std::span<const std::byte> bytes = artifact.file().bytes();
  if (std::ssize(bytes) > maxBytes_) fail("it is larger than the cache");
  ReplacementFile entry(pathOf(key), true);
  entry.file().writeAt(0, bytes);
  entry.commit();
  artifact.file().release(bytes);
  trim();
} catch (const Error& error) {
  log(LogLevel::info, "the program is not kept: ", error.what());
}

// Other processes may add and remove entries meanwhile. One that has an entry mapped keeps its content.
void Cache::trim() const {
  struct Entry {
    fs::path path;
    fs::file_time_type lastUse;
    uintmax_t bytes;
  };
  std::vector<Entry> entries;
  std::error_code error;
  for (fs::directory_iterator next(folder_, error); next != fs::directory_iterator(); next.increment(error)) {
    if (!isOurs(next->path())) continue;
    Entry entry{next->path(), next->last_write_time(error), next->file_size(error)};
    if (!error) entries.push_back(std::move(entry));
  }
  std::ranges::sort(entries, std::ranges::greater(), &Entry::lastUse);
  uintmax_t total = 0;
  for (size_t index = 0; index < entries.size(); ++index) {
    total += entries[index].bytes;
    if (std::cmp_greater(total, maxBytes_) || index >= kMaxEntries) fs::remove(entries[index].path, error);
  }
}

}  // namespace planish
