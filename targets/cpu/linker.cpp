#include "targets/cpu/linker.h"

#include <lld/Common/Driver.h>
#include <llvm/Object/ArchiveWriter.h>
#include <llvm/Support/FileOutputBuffer.h>

#include <deque>
#include <future>
#include <mutex>

#include "planish/error.h"
#include "runtime/os.h"

LLD_HAS_DRIVER(elf)
LLD_HAS_DRIVER(wasm)

namespace planish::cpu {
namespace {

// What this thread's link has written.
thread_local std::string linked;

class MemoryOutput final : public llvm::FileOutputBuffer {
 public:
  MemoryOutput(llvm::StringRef path, size_t bytes) : FileOutputBuffer(path), bytes_(bytes) {}

  uint8_t* getBufferStart() const override { return bytes_.data(); }
  uint8_t* getBufferEnd() const override { return bytes_.data() + bytes_.size(); }
  size_t getBufferSize() const override { return bytes_.size(); }
  llvm::Error commit() override {
    linked.assign(bytes_.begin(), bytes_.end());
    return llvm::Error::success();
  }

 private:
  mutable std::vector<uint8_t> bytes_;
};

std::string link(std::vector<std::string> arguments, const std::vector<std::string>& objects) {
  const File input = File::anonymous("the kernels' objects");
  const std::string archive = archiveOf(objects);
  input.writeAt(0, std::as_bytes(std::span(archive)));
  // lld deletes what is at the output's path, so that is one where nothing can be.
  arguments.insert(arguments.end(),
                   {"--strip-all", "--threads=1", "--whole-archive", input.path(), "-o", "/dev/null/linked"});
  const auto pointers = llvm::map_to_vector(arguments, std::mem_fn(&std::string::c_str));
  const auto run = [&] {
    std::string problem;
    llvm::raw_string_ostream messages(problem);
    if (lld::lldMain(pointers, messages, messages,
                     {{lld::Gnu, &lld::elf::link}, {lld::Wasm, &lld::wasm::link}})
            .retCode != 0)
      fail("cannot link the kernels: ", problem);
    return std::move(linked);
  };
  // lld keeps global state, and memory that it frees only when its thread ends.
  static std::mutex mutex;
  const std::scoped_lock lock(mutex);
  return std::async(std::launch::async, run).get();
}

}  // namespace

std::string archiveOf(const std::vector<std::string>& objects) {
  std::deque<std::string> names;
  std::vector<llvm::NewArchiveMember> members;
  members.reserve(objects.size());
  for (const std::string& object : objects)
    members.emplace_back(llvm::MemoryBufferRef(object, names.emplace_back(toText(members.size(), ".o"))));
  auto archive =
      llvm::writeArchiveToBuffer(members, llvm::SymtabWritingMode::NormalSymtab, llvm::object::Archive::K_GNU,
                                 /*Deterministic=*/true, /*Thin=*/false);
  if (!archive) fail("cannot make the library: ", llvm::toString(archive.takeError()));
  return (*archive)->getBuffer().str();
}

std::string linkSharedObject(const std::vector<std::string>& objects) {
  return link({"ld.lld", "-shared", "--no-undefined"}, objects);
}

std::string linkWasmModule(const std::vector<std::string>& objects,
                           const std::vector<std::string>& functions) {
  std::vector<std::string> arguments{"wasm-ld", "--no-entry", "--export=__heap_base"};
  for (const std::string& function : functions) arguments.push_back("--export=" + function);
  return link(arguments, objects);
}

}  // namespace planish::cpu

// This takes the place of LLVM's own, which only lld calls. That one maps a temporary file, so it installs
// signal handlers, keeps an entry for each file for ever, and meets a full disk as a signal.
// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name)
llvm::Expected<std::unique_ptr<llvm::FileOutputBuffer>> llvm::FileOutputBuffer::create(StringRef path,
                                                                                       size_t bytes,
                                                                                       unsigned /*flags*/) {
  return std::make_unique<planish::cpu::MemoryOutput>(path, bytes);
}
