// The part of NVIDIA's driver API that we use, declared here so that building needs no toolkit.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "runtime/os.h"

namespace planish::cuda {

using Result = int;
using ContextHandle = struct OpaqueContext*;
using Module = struct OpaqueModule*;
using Library = struct OpaqueLibrary*;
using Function = struct OpaqueFunction*;
using Stream = struct OpaqueStream*;
using Event = struct OpaqueEvent*;
using Graph = struct OpaqueGraph*;
using GraphNode = struct OpaqueGraphNode*;
using GraphExec = struct OpaqueGraphExec*;

// NOLINTBEGIN(performance-enum-size): the driver fixes their size.
enum class DeviceAttribute : int {
  multiprocessors = 16,
  integrated = 18,
  capabilityMajor = 75,
  capabilityMinor = 76,
  maxSharedBytesPerBlockOptIn = 97,
};
enum class FunctionAttribute : int {
  maxDynamicSharedBytes = 8,
  preferredSharedPercent = 9,
  nonPortableClusterSizeAllowed = 14
};
enum class JitOption : int { errorLog = 5, errorLogBytes = 6 };
enum class LaunchAttribute : int { clusterDimension = 4 };
enum class MapElement : int { byte = 0 };
enum class MapInterleave : int { none = 0 };
enum class MapSwizzle : int { bytes128 = 3 };
enum class MapPromotion : int { bytes128 = 2 };
enum class MapFill : int { zeros = 0 };
// NOLINTEND(performance-enum-size)

struct KernelNodeParams {
  Function function = nullptr;
  std::array<unsigned, 3> grid{};
  std::array<unsigned, 3> block{};
  unsigned sharedBytes = 0;
  void** arguments = nullptr;
  void** extra = nullptr;
  void* kernel = nullptr;
  ContextHandle context = nullptr;
};

struct alignas(8) LaunchAttributeValue {
  std::array<unsigned, 16> words{};
};

struct alignas(128) TensorMap {
  std::array<uint64_t, 16> words{};
};

struct EdgeData {
  uint8_t fromPort = 0;
  uint8_t toPort = 0;
  uint8_t type = 0;
  std::array<uint8_t, 5> reserved{};
};

// The later kernel may start once the earlier one has triggered it.
inline constexpr EdgeData kProgrammaticEdge{.fromPort = 1, .type = 1};

[[noreturn]] void failWithResult(const char* function, Result result);
[[noreturn]] void failWithoutFunction(const char* function);

// One of the driver's functions. Calling it turns a failure into an Error.
template <class... Arguments>
class Call {
 public:
  Call(const SharedLibrary& library, const char* name)
      : name_(name), function_(reinterpret_cast<Result (*)(Arguments...)>(library.find(name))) {}

  bool exists() const { return function_ != nullptr; }

  Result unchecked(Arguments... arguments) const noexcept { return exists() ? function_(arguments...) : -1; }

  void operator()(Arguments... arguments) const {
    if (!exists()) failWithoutFunction(name_);
    if (const Result result = function_(arguments...); result != 0) failWithResult(name_, result);
  }

 private:
  const char* name_;
  Result (*function_)(Arguments...);
};

// Addresses on the device are plain pointers here, since it shares one address space with the host.
struct Api {
  SharedLibrary library{"libcuda.so.1"};

  Call<unsigned> init{library, "cuInit"};
  Call<Result, const char**> getErrorString{library, "cuGetErrorString"};
  Call<int*> driverGetVersion{library, "cuDriverGetVersion"};

  Call<int*> deviceGetCount{library, "cuDeviceGetCount"};
  Call<int*, int> deviceGet{library, "cuDeviceGet"};
  Call<char*, int, int> deviceGetName{library, "cuDeviceGetName"};
  Call<int*, DeviceAttribute, int> deviceGetAttribute{library, "cuDeviceGetAttribute"};
  Call<size_t*, int> deviceTotalMem{library, "cuDeviceTotalMem_v2"};
  Call<ContextHandle*, int> primaryContextRetain{library, "cuDevicePrimaryCtxRetain"};
  Call<ContextHandle> contextPush{library, "cuCtxPushCurrent_v2"};
  Call<ContextHandle*> contextPop{library, "cuCtxPopCurrent_v2"};

  Call<size_t*, size_t*> memGetInfo{library, "cuMemGetInfo_v2"};
  Call<void**, size_t> memAlloc{library, "cuMemAlloc_v2"};
  Call<void*> memFree{library, "cuMemFree_v2"};
  Call<void**, size_t> memAllocHost{library, "cuMemAllocHost_v2"};
  Call<void*> memFreeHost{library, "cuMemFreeHost"};
  Call<void*, const void*, size_t, Stream> memcpyAsync{library, "cuMemcpyAsync"};
  // After the rank and the address: the sizes, the pitches but the first, a tile's sizes, and its strides.
  Call<TensorMap*, MapElement, uint32_t, void*, const uint64_t*, const uint64_t*, const uint32_t*,
       const uint32_t*, MapInterleave, MapSwizzle, MapPromotion, MapFill>
      tensorMapEncode{library, "cuTensorMapEncodeTiled"};

  Call<Module*, const void*, unsigned, JitOption*, void**> moduleLoadData{library, "cuModuleLoadDataEx"};
  Call<Library*, const void*, JitOption*, void**, unsigned, void*, void**, unsigned> libraryLoadData{
      library, "cuLibraryLoadData"};
  Call<Module*, Library> libraryGetModule{library, "cuLibraryGetModule"};
  Call<Library> libraryUnload{library, "cuLibraryUnload"};
  Call<Module> moduleUnload{library, "cuModuleUnload"};
  Call<Function*, Module, const char*> moduleGetFunction{library, "cuModuleGetFunction"};
  Call<Function, FunctionAttribute, int> functionSetAttribute{library, "cuFuncSetAttribute"};

  Call<Stream*, unsigned> streamCreate{library, "cuStreamCreate"};
  Call<Stream> streamDestroy{library, "cuStreamDestroy_v2"};
  Call<Stream> streamSynchronize{library, "cuStreamSynchronize"};
  Call<Event*, unsigned> eventCreate{library, "cuEventCreate"};
  Call<Event> eventDestroy{library, "cuEventDestroy_v2"};
  Call<Event, Stream> eventRecord{library, "cuEventRecord"};
  Call<Event> eventSynchronize{library, "cuEventSynchronize"};
  Call<float*, Event, Event> eventElapsedTime{library, "cuEventElapsedTime"};

  Call<Graph*, unsigned> graphCreate{library, "cuGraphCreate"};
  Call<Graph> graphDestroy{library, "cuGraphDestroy"};
  Call<GraphNode*, Graph, const GraphNode*, size_t, const KernelNodeParams*> graphAddKernelNode{
      library, "cuGraphAddKernelNode_v2"};
  Call<GraphNode, LaunchAttribute, const LaunchAttributeValue*> graphKernelNodeSetAttribute{
      library, "cuGraphKernelNodeSetAttribute"};
  // From CUDA 12.3 on.
  Call<Graph, const GraphNode*, const GraphNode*, const EdgeData*, size_t> graphAddEdges{
      library, "cuGraphAddDependencies_v2"};
  Call<GraphExec*, Graph, unsigned long long> graphInstantiate{library, "cuGraphInstantiateWithFlags"};
  Call<GraphExec> graphExecDestroy{library, "cuGraphExecDestroy"};
  Call<GraphExec, GraphNode, const KernelNodeParams*> graphExecKernelNodeSetParams{
      library, "cuGraphExecKernelNodeSetParams_v2"};
  Call<GraphExec, Stream> graphLaunch{library, "cuGraphLaunch"};
};

// The initialised driver. Fails with the reason if this machine has none that works, or in the child of a
// fork.
const Api& api();

}  // namespace planish::cuda
