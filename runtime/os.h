// Files, memory, libraries and thread primitives: every call to the operating system, so that a port is one
// file.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>
#include <string>

namespace planish {

class File {
 public:
  // Fails unless `path` is a readable regular file.
  static File openForReading(const std::filesystem::path& path);
  // An empty file that lives in memory. `name` is for error messages.
  static File anonymous(std::string name);

  File(int descriptor, std::string name) : descriptor_(descriptor), name_(std::move(name)) {}
  File(File&& other) noexcept;
  ~File();

  int descriptor() const { return descriptor_; }
  const std::string& name() const { return name_; }
  // One at which this process can open it again, even if it has no name.
  std::string path() const;
  // Whether it is this user's, and closed to all others.
  bool isPrivate() const;
  void writeAt(uint64_t offset, std::span<const std::byte> bytes) const;

 private:
  int descriptor_;
  std::string name_;
};

// A new file that takes the place of `path` on `commit`, and otherwise vanishes.
class ReplacementFile {
 public:
  explicit ReplacementFile(const std::filesystem::path& path, bool isPrivate = false);
  ReplacementFile(ReplacementFile&&) = delete;
  ~ReplacementFile();

  const File& file() const { return file_; }
  void commit();

 private:
  bool isPrivate_;
  std::filesystem::path path_;
  std::filesystem::path temporary_;
  File file_;
};

void writeFileAtomically(const std::filesystem::path& path, std::span<const std::byte> bytes);

// Makes it if it is absent. Fails unless it is this user's, and closed to all others.
void makePrivateFolder(const std::filesystem::path& path);

struct Unmap {
  size_t bytes;
  void operator()(std::byte* start) const;
};
using Mapping = std::unique_ptr<std::byte, Unmap>;

// A whole file, read-only.
class MappedFile {
 public:
  explicit MappedFile(const std::filesystem::path& path) : MappedFile(File::openForReading(path)) {}
  explicit MappedFile(const File& file);

  const std::string& name() const { return name_; }
  std::span<const std::byte> bytes() const { return {mapping_.get(), mapping_.get_deleter().bytes}; }
  // Drops the pages under a part of `bytes()` from resident memory. They stay readable.
  void release(std::span<const std::byte> part) const;

 private:
  std::string name_;
  Mapping mapping_;
};

// Zeroed page-aligned memory, on huge pages when it is large. `kSlack` readable bytes follow it.
class Pages {
 public:
  static constexpr size_t kSlack = 128;

  Pages() = default;
  explicit Pages(size_t bytes);
  std::span<std::byte> bytes() const { return bytes_; }

 private:
  Mapping mapping_;
  std::span<std::byte> bytes_;
};

// Memory with all bits set, which makes a float NaN. An inaccessible page lies just after it, or just before.
class FencedPages {
 public:
  FencedPages(size_t bytes, bool atEnd);
  std::span<std::byte> bytes() const { return bytes_; }

 private:
  Mapping mapping_;
  std::span<std::byte> bytes_;
};

class SharedLibrary {
 public:
  explicit SharedLibrary(const std::string& name);
  // Null if there is none.
  void* find(const std::string& symbol) const;

 private:
  std::unique_ptr<void, int (*)(void*)> handle_;
};

// A shared object, loaded from its bytes.
class LoadedCode {
 public:
  explicit LoadedCode(std::span<const std::byte> sharedObject);
  // Fails if there is none.
  void* symbol(const std::string& name) const;

 private:
  // The loader knows a library by its path, which holds this descriptor's number: it must outlive the
  // library.
  File file_;
  SharedLibrary library_;
};

// What the linker derived from the content of the library that holds this function.
std::string buildIdentifier();

// The processors that this process may keep busy, given its affinity and its cgroup's quota.
int usableProcessorCount();

// Asks that this process may use AMX's tile registers. False if it may not, or there are none.
bool permitTileRegisters();

struct HostMemory {
  int64_t totalBytes;
  // What can be had without swapping.
  int64_t freeBytes;
};
// Within this process's cgroup's limit.
HostMemory hostMemory();

// "Linux 6.1.0"
std::string systemVersion();

// May return early.
void sleepWhileEqual(const std::atomic<uint32_t>& word, uint32_t value);
void wakeSleepers(const std::atomic<uint32_t>& word);

// Changes in the child of a `fork`, which has none of its parent's other threads.
uint32_t forkCount();

}  // namespace planish
