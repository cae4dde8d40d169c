#include "targets/cpu/linker.h"

#include <lld/Common/Driver.h>
#include <llvm/ADT/ScopeExit.h>
#include <llvm/Support/FileSystem.h>
#include <llvm/Support/Signals.h>

#include <mutex>

#include "planish/error.h"
#include "runtime/os.h"

LLD_HAS_DRIVER(elf)
LLD_HAS_DRIVER(wasm)

namespace planish::cpu {
namespace {

std::string link(std::vector<std::string> arguments, const std::vector<std::string>& objects) {
  // lld reads and writes files only.
  llvm::SmallString<128> name;
  if (const std::error_code error = llvm::sys::fs::createUniqueDirectory("planish", name))
    fail("cannot make a temporary folder: ", error.message());
  const std::filesystem::path folder(name.c_str());
  const llvm::scope_exit cleanUp([&] { std::ignore = llvm::sys::fs::remove_directories(name); });

  const std::filesystem::path output = folder / "linked";
  arguments.insert(arguments.end(), {"--strip-all", "--threads=1", "-o", output});
  std::string problem;
  llvm::raw_string_ostream messages(problem);
  size_t mostBytes = size_t{1} << 18;
  for (const std::string& object : objects) {
    mostBytes += object.size();
    arguments.push_back(folder / toText(arguments.size(), ".o"));
    writeFileAtomically(arguments.back(), std::as_bytes(std::span(object)));
  }

  // lld maps its output, so a full disk would be a signal. This file, which lld replaces, finds that out
  // first.
  writeFileAtomically(output, std::vector<std::byte>(mostBytes));

  // lld keeps global state.
  static std::mutex mutex;
  const std::scoped_lock lock(mutex);
  // It also installs signal handlers, to remove its temporary files.
  const llvm::scope_exit restoreHandlers(llvm::sys::unregisterHandlers);
  const auto pointers =
      llvm::map_to_vector(arguments, [](const std::string& argument) { return argument.c_str(); });
  if (lld::lldMain(pointers, messages, messages, {{lld::Gnu, &lld::elf::link}, {lld::Wasm, &lld::wasm::link}})
          .retCode != 0)
    fail("cannot link the kernels: ", problem);
  const MappedFile linked(output);
  return {reinterpret_cast<const char*>(linked.bytes().data()), linked.bytes().size()};
}

}  // namespace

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
