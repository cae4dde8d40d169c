#include "runtime/collectives.h"

#include <dlfcn.h>

#include <climits>
#include <cstdlib>
#include <cstring>
#include <mutex>

#include "planish/distributed.h"

namespace planish {
namespace {

constexpr const char* kLibrary = "libmpi.so.40";

// Open MPI's handles are the addresses of its own variables, so it needs no header.
class Mpi {
 public:
  static Mpi& instance() {
    static Mpi mpi;
    return mpi;
  }

  void* find(const std::string& symbol) const {
    void* address = dlsym(library_, symbol.c_str());
    if (address == nullptr) fail("Open MPI has no ", symbol);
    return address;
  }

  template <class... Arguments>
  void call(const char* name, Arguments... arguments) {
    const std::scoped_lock lock(mutex_);
    if (const int code = reinterpret_cast<int (*)(Arguments...)>(find(name))(arguments...); code != 0)
      fail(name, " failed with the code ", code);
  }

  int ask(const char* name) {
    int answer = 0;
    call(name, world(), &answer);
    return answer;
  }
  void* world() const { return find("ompi_mpi_comm_world"); }

 private:
  // Its plug-ins look for its symbols among the global ones.
  Mpi() : library_(dlopen(kLibrary, RTLD_NOW | RTLD_GLOBAL)) {
    if (library_ == nullptr) fail("operations across processes need Open MPI: ", dlerror());
    int isInitialized = 0;
    call("MPI_Initialized", &isInitialized);
    if (isInitialized != 0) return;  // It is the application's to end, then.
    constexpr int kSerializedThreads = 2;
    int granted = 0;
    call("MPI_Init_thread", nullptr, nullptr, kSerializedThreads, &granted);
    call("MPI_Comm_set_errhandler", world(), find("ompi_mpi_errors_return"));
    // A process that fails must not wait for the others, which may be waiting for it.
    on_exit(
        [](int status, void* finalize) {
          if (status == 0) reinterpret_cast<int (*)()>(finalize)();
        },
        find("MPI_Finalize"));
  }

  void* library_;
  std::mutex mutex_;
};

std::string typeSymbol(DType dtype) {
  if (isFloat(dtype)) return dtype == DType::f64 ? "ompi_mpi_double" : "ompi_mpi_float";
  return toText("ompi_mpi_", dtype, "_t");
}

int countOf(size_t count) {
  if (count > INT_MAX) fail("an array of ", count, " elements or bytes is too large for MPI");
  return static_cast<int>(count);
}

}  // namespace

int processRank() { return Mpi::instance().ask("MPI_Comm_rank"); }

int processCount() { return Mpi::instance().ask("MPI_Comm_size"); }

bool isMpiInstalled() {
  static const bool kIsInstalled = dlopen(kLibrary, RTLD_LAZY) != nullptr;
  return kIsInstalled;
}

void runCollective(std::string_view name, std::span<const TensorView> inputs,
                   std::span<const TensorView> outputs) {
  Mpi& mpi = Mpi::instance();
  name.remove_prefix(kCollectivePrefix.size());
  const TensorView& from = inputs[0];
  const TensorView& to = outputs[0];
  void* const byte = mpi.find("ompi_mpi_byte");
  if (name == "gather") {
    if (to.shape[0] != processCount())
      fail("all_gather was recorded for ", to.shape[0], " processes, but there are ", processCount());
    const int bytes = countOf(from.bytes());
    mpi.call("MPI_Allgather", from.data, bytes, byte, to.data, bytes, byte, mpi.world());
  } else if (name == "broadcast") {
    const int64_t root = *static_cast<const int64_t*>(inputs[1].data);
    if (root < 0 || root >= processCount())
      fail("broadcast: there is no process ", root, " among ", processCount());
    std::memcpy(to.data, from.data, from.bytes());
    mpi.call("MPI_Bcast", to.data, countOf(to.bytes()), byte, static_cast<int>(root), mpi.world());
  } else {
    mpi.call("MPI_Allreduce", from.data, to.data, countOf(from.bytes() / byteWidth(from.dtype)),
             mpi.find(typeSymbol(from.dtype)), mpi.find(toText("ompi_mpi_op_", name)), mpi.world());
  }
}

}  // namespace planish
