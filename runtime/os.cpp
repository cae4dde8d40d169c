#include "runtime/os.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <link.h>
#include <linux/futex.h>
#include <pthread.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/utsname.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <climits>
#include <fstream>
#include <optional>
#include <random>
#include <system_error>
#include <thread>
#include <utility>
#include <vector>

#include "planish/error.h"

// The linker's name for the start of this library.
extern "C" [[gnu::visibility("hidden")]] const ElfW(Ehdr) __ehdr_start;  // NOLINT

namespace planish {
namespace {

namespace fs = std::filesystem;

constexpr size_t kHugePageBytes = size_t{2} << 20;
constexpr mode_t kNewFileMode = 0666;

[[noreturn]] void failWithErrno(const char* action, const std::string& name) {
  const int error = errno;
  fail("cannot ", action, " '", name, "': ", std::generic_category().message(error));
}

struct stat statusOf(const File& file) {
  struct stat status{};
  if (fstat(file.descriptor(), &status) != 0) failWithErrno("read", file.name());
  return status;
}

bool isUsersAlone(const struct stat& status) {
  return status.st_uid == geteuid() && (status.st_mode & (S_IRWXG | S_IRWXO)) == 0;
}

// Follows links, and refuses to rename over what is not a plain file, such as /dev/null.
fs::path replaceablePath(const fs::path& path) {
  std::error_code error;
  const fs::file_status status = fs::status(path, error);
  if (fs::exists(status) && !fs::is_regular_file(status))
    fail("cannot write '", path.string(), "': it is not a regular file");
  fs::path resolved = fs::weakly_canonical(fs::current_path(error) / path, error);
  if (error) fail("cannot write '", path.string(), "': ", error.message());
  return resolved;
}

File createTemporary(const fs::path& temporary, const std::string& name, mode_t mode) {
  // A nameless file leaves nothing behind when the process is killed, but not every file system has them.
  int descriptor = open(temporary.parent_path().c_str(), O_TMPFILE | O_RDWR | O_CLOEXEC, mode);
  if (descriptor < 0) descriptor = open(temporary.c_str(), O_CREAT | O_EXCL | O_RDWR | O_CLOEXEC, mode);
  if (descriptor < 0) failWithErrno("write", name);
  return {descriptor, name};
}

File anonymousFileWith(std::span<const std::byte> bytes) {
  File file = File::anonymous("generated code");
  file.writeAt(0, bytes);
  return file;
}

// The folders of this process's cgroup for a controller, and of those above it.
std::vector<fs::path> controlGroups(const std::string& controller) {
  std::vector<fs::path> folders;
  std::ifstream groups("/proc/self/cgroup");
  for (std::string line; std::getline(groups, line);) {
    const bool unified = line.starts_with("0::");
    if (!unified && line.find(":" + controller + ":") == std::string::npos &&
        line.find(":" + controller + ",") == std::string::npos)
      continue;
    const fs::path root = fs::path("/sys/fs/cgroup") / (unified ? "" : controller);
    for (fs::path group = fs::path(line.substr(line.find('/'))).relative_path();;
         group = group.parent_path()) {
      folders.push_back(root / group);
      if (group.empty()) break;
    }
  }
  return folders;
}

// The number that follows `key` in a file, or that starts it.
std::optional<int64_t> numberIn(const fs::path& path, const std::string& key = "") {
  std::ifstream file(path);
  for (std::string word; word != key && file >> word;) continue;
  int64_t number = 0;
  return file >> number ? std::optional(number) : std::nullopt;
}

// The tightest quota, in whole processors.
int processorQuota() {
  int64_t tightest = INT_MAX;
  const auto limitBy = [&](std::istream& quotaText, std::istream& periodText) {
    int64_t quota = 0;
    int64_t period = 0;
    if (quotaText >> quota && periodText >> period && quota > 0 && period > 0)
      tightest = std::min(tightest, (quota + period - 1) / period);
  };
  for (const fs::path& group : controlGroups("cpu")) {
    std::ifstream both(group / "cpu.max");
    limitBy(both, both);
    std::ifstream quota(group / "cpu.cfs_quota_us");
    std::ifstream period(group / "cpu.cfs_period_us");
    limitBy(quota, period);
  }
  return static_cast<int>(tightest);
}

}  // namespace

File File::openForReading(const fs::path& path) {
  // Without O_NONBLOCK, opening a pipe would wait for a writer.
  const int descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (descriptor < 0) failWithErrno("read", path.string());
  File file(descriptor, path.string());
  const mode_t mode = statusOf(file).st_mode;
  if (!S_ISREG(mode))
    fail("cannot read '", file.name(), "': it is ", S_ISDIR(mode) ? "a directory" : "not a regular file");
  return file;
}

File File::anonymous(std::string name) {
  const int descriptor = memfd_create("planish", MFD_CLOEXEC);
  if (descriptor < 0) failWithErrno("make a file in memory for", name);
  return {descriptor, std::move(name)};
}

File::File(File&& other) noexcept
    : descriptor_(std::exchange(other.descriptor_, -1)), name_(std::move(other.name_)) {}

File::~File() {
  if (descriptor_ >= 0) close(descriptor_);
}

std::string File::path() const { return toText("/proc/self/fd/", descriptor_); }

bool File::isPrivate() const { return isUsersAlone(statusOf(*this)); }

void File::writeAt(uint64_t offset, std::span<const std::byte> bytes) const {
  while (!bytes.empty()) {
    const ssize_t written = pwrite(descriptor_, bytes.data(), bytes.size(), static_cast<off_t>(offset));
    if (written < 0 && errno == EINTR) continue;
    if (written < 0) failWithErrno("write", name_);
    offset += written;
    bytes = bytes.subspan(written);
  }
}

ReplacementFile::ReplacementFile(const fs::path& path, bool isPrivate)
    : isPrivate_(isPrivate),
      path_(isPrivate ? path : replaceablePath(path)),
      temporary_(path_.parent_path() / toText(".planish-", std::random_device()(), ".tmp")),
      file_(createTemporary(temporary_, path.string(), isPrivate ? S_IRUSR | S_IWUSR : kNewFileMode)) {}

ReplacementFile::~ReplacementFile() { unlink(temporary_.c_str()); }

void ReplacementFile::commit() {
  if (struct stat old{}; !isPrivate_ && stat(path_.c_str(), &old) == 0)
    fchmod(file_.descriptor(), old.st_mode & ACCESSPERMS);
  const bool named = access(temporary_.c_str(), F_OK) == 0;
  if (!named && linkat(AT_FDCWD, file_.path().c_str(), AT_FDCWD, temporary_.c_str(), AT_SYMLINK_FOLLOW) != 0)
    failWithErrno("write", file_.name());
  if (rename(temporary_.c_str(), path_.c_str()) != 0) failWithErrno("write", file_.name());
}

void writeFileAtomically(const fs::path& path, std::span<const std::byte> bytes) {
  ReplacementFile replacement(path);
  replacement.file().writeAt(0, bytes);
  replacement.commit();
}

void makePrivateFolder(const fs::path& path) {
  std::error_code reportedBelow;
  fs::create_directories(path.parent_path(), reportedBelow);
  struct stat status{};
  if ((mkdir(path.c_str(), S_IRWXU) != 0 && errno != EEXIST) || lstat(path.c_str(), &status) != 0)
    failWithErrno("make the folder", path.string());
  if (!S_ISDIR(status.st_mode) || !isUsersAlone(status))
    fail("'", path.string(), "' is not a folder of this user's alone");
}

void Unmap::operator()(std::byte* start) const { munmap(start, bytes); }

MappedFile::MappedFile(const File& file) : name_(file.name()) {
  const auto size = static_cast<size_t>(statusOf(file).st_size);
  if (size == 0) return;
  void* start = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file.descriptor(), 0);
  if (start == MAP_FAILED) failWithErrno("map", name_);
  mapping_ = Mapping(static_cast<std::byte*>(start), Unmap{size});
}

void MappedFile::release(std::span<const std::byte> part) const {
  const std::span<const std::byte> whole = bytes();
  // Advice on memory that is not this file's would zero it.
  if (part.empty() || part.data() < whole.data() || part.data() + part.size() > whole.data() + whole.size())
    return;
  const auto offset = static_cast<size_t>(part.data() - whole.data());
  const size_t intoPage = offset % static_cast<size_t>(getpagesize());
  madvise(mapping_.get() + offset - intoPage, part.size() + intoPage, MADV_DONTNEED);
}

Pages::Pages(size_t bytes) {
  const bool huge = bytes >= kHugePageBytes / 4;
  // Room to move the start up to a huge page's boundary, and to round the end up to another.
  size_t room = bytes + kSlack + (huge ? 2 * kHugePageBytes : 0);
  void* start = room < bytes
                    ? MAP_FAILED
                    : mmap(nullptr, room, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED) fail("out of memory: cannot allocate ", bytes, " bytes");
  mapping_ = Mapping(static_cast<std::byte*>(start), Unmap{room});
  if (huge) {
    madvise(start, room, MADV_HUGEPAGE);
    std::align(kHugePageBytes, bytes, start, room);
  }
  bytes_ = {static_cast<std::byte*>(start), bytes};
}

FencedPages::FencedPages(size_t bytes, bool atEnd) {
  // Wide, so that a row's stride does not step over it.
  constexpr size_t kFenceBytes = size_t{16} << 20;
  const auto page = static_cast<size_t>(getpagesize());
  const size_t open = (bytes + page - 1) / page * page;
  void* start = mmap(nullptr, open + 2 * kFenceBytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED) fail("out of memory: cannot allocate ", bytes, " bytes");
  mapping_ = Mapping(static_cast<std::byte*>(start), Unmap{open + 2 * kFenceBytes});
  const std::span inside(mapping_.get() + kFenceBytes, open);
  if (mprotect(inside.data(), open, PROT_READ | PROT_WRITE) != 0) failWithErrno("map", "guarded memory");
  std::ranges::fill(inside, ~std::byte{});
  bytes_ = atEnd ? inside.last(bytes) : inside.first(bytes);
}

SharedLibrary::SharedLibrary(const std::string& name)
    : handle_(dlopen(name.c_str(), RTLD_NOW | RTLD_LOCAL), dlclose) {
  if (!handle_) fail(dlerror());
}

void* SharedLibrary::find(const std::string& symbol) const { return dlsym(handle_.get(), symbol.c_str()); }

LoadedCode::LoadedCode(std::span<const std::byte> sharedObject)
    : file_(anonymousFileWith(sharedObject)), library_(file_.path()) {}

void* LoadedCode::symbol(const std::string& name) const {
  void* address = library_.find(name);
  if (address == nullptr) fail("the generated code has no kernel '", name, "'");
  return address;
}

std::string buildIdentifier() {
  const auto* image = reinterpret_cast<const char*>(&__ehdr_start);
  for (const ElfW(Phdr) & segment :
       std::span(reinterpret_cast<const ElfW(Phdr)*>(image + __ehdr_start.e_phoff), __ehdr_start.e_phnum)) {
    if (segment.p_type != PT_NOTE) continue;
    const auto padded = [&](size_t bytes) {
      return (bytes + segment.p_align - 1) / segment.p_align * segment.p_align;
    };
    for (size_t offset = segment.p_vaddr; offset < segment.p_vaddr + segment.p_memsz;) {
      const auto& note = *reinterpret_cast<const ElfW(Nhdr)*>(image + offset);
      const size_t content = padded(offset + sizeof note + note.n_namesz);
      if (note.n_type == NT_GNU_BUILD_ID) return {image + content, note.n_descsz};
      offset = padded(content + note.n_descsz);
    }
  }
  fail("the library was linked without --build-id");
}

int usableProcessorCount() {
  cpu_set_t allowed;
  const int count = sched_getaffinity(0, sizeof allowed, &allowed) == 0
                        ? CPU_COUNT(&allowed)
                        : static_cast<int>(std::thread::hardware_concurrency());
  static const int quota = processorQuota();
  return std::clamp(count, 1, quota);
}

bool permitTileRegisters() {
#ifdef __x86_64__
  constexpr int kRequestPermission = 0x1023;  // ARCH_REQ_XCOMP_PERM
  constexpr int kTileData = 18;
  return syscall(SYS_arch_prctl, kRequestPermission, kTileData) == 0;
#else
  return false;
#endif
}

HostMemory hostMemory() {
  constexpr int64_t kKiB = 1024;
  const int64_t total = sysconf(_SC_PHYS_PAGES) * getpagesize();
  HostMemory memory{total, numberIn("/proc/meminfo", "MemAvailable:").value_or(total / kKiB) * kKiB};
  for (const fs::path& group : controlGroups("memory"))
    for (const auto& [limitFile, usedKey] :
         {std::pair{"memory.max", "anon"}, std::pair{"memory.limit_in_bytes", "total_rss"}})
      if (const std::optional<int64_t> limit = numberIn(group / limitFile)) {
        const int64_t used = numberIn(group / "memory.stat", usedKey).value_or(0);
        memory.totalBytes = std::min(memory.totalBytes, *limit);
        memory.freeBytes = std::clamp<int64_t>(*limit - used, 0, memory.freeBytes);
      }
  return memory;
}

std::string systemVersion() {
  utsname system{};
  uname(&system);
  return toText(system.sysname, " ", system.release);
}

void sleepWhileEqual(const std::atomic<uint32_t>& word, uint32_t value) {
  syscall(SYS_futex, &word, FUTEX_WAIT_PRIVATE, value, nullptr);
}

void wakeSleepers(const std::atomic<uint32_t>& word) {
  syscall(SYS_futex, &word, FUTEX_WAKE_PRIVATE, INT_MAX);
}

uint32_t forkCount() {
  static uint32_t count = 0;
  [[maybe_unused]] static const int registered = pthread_atfork(nullptr, nullptr, [] { ++count; });
  return count;
}

}  // namespace planish
