#include "runtime/opencl/devices.h"

#include "runtime/gpu_features.h"
#include "runtime/staged/description.h"

namespace planish::opencl {
namespace {

// Of cl_nv_device_attribute_query.
constexpr cl_device_info kNvidiaCapabilityMajor = 0x4000;
constexpr cl_device_info kNvidiaCapabilityMinor = 0x4001;
// That of our PTX.
constexpr cl_uint kLeastCapability = 75;

// 0 if the device does not know the query.
template <class Number>
Number numberOf(cl_device_id device, cl_device_info query) {
  Number number{};
  return api().clGetDeviceInfo(device, query, sizeof(number), &number, nullptr) == CL_SUCCESS ? number : 0;
}

std::string textOf(cl_device_id device, cl_device_info query) {
  return textFrom(api().clGetDeviceInfo, device, query);
}

bool takesSpirv(cl_device_id device) {
  return textOf(device, CL_DEVICE_IL_VERSION).find("SPIR-V") != std::string::npos;
}

bool takesPtx(cl_device_id device) {
  return textOf(device, CL_DEVICE_EXTENSIONS).find("cl_nv_device_attribute_query") != std::string::npos &&
         !takesSpirv(device) &&
         numberOf<cl_uint>(device, kNvidiaCapabilityMajor) * 10 +
                 numberOf<cl_uint>(device, kNvidiaCapabilityMinor) >=
             kLeastCapability;
}

// Null if it has all that every kernel needs.
const char* lackOf(cl_device_id device) {
  // The embedded profile may lack 64-bit integers, infinities and rounding to nearest.
  if (textOf(device, CL_DEVICE_PROFILE) != "FULL_PROFILE") return "the full profile";
  if (numberOf<cl_bool>(device, CL_DEVICE_ENDIAN_LITTLE) == 0) return "little-endian memory";
  if (!takesSpirv(device) && !takesPtx(device)) return "SPIR-V";
  if ((numberOf<cl_bitfield>(device, CL_DEVICE_SVM_CAPABILITIES) & CL_DEVICE_SVM_COARSE_GRAIN_BUFFER) == 0)
    return "shared virtual memory";
  return numberOf<cl_uint>(device, CL_DEVICE_ADDRESS_BITS) == 64 ? nullptr : "64-bit addresses";
}

PhysicalDevice describe(cl_device_id handle) {
  PhysicalDevice device{.handle = handle, .takesPtx = takesPtx(handle)};
  DeviceInfo& info = device.info;
  info.type = (numberOf<cl_bitfield>(handle, CL_DEVICE_TYPE) & CL_DEVICE_TYPE_CPU) != 0 ? DeviceType::software
              : numberOf<cl_bool>(handle, CL_DEVICE_HOST_UNIFIED_MEMORY) != 0 ? DeviceType::integrated
                                                                              : DeviceType::discrete;
  info.model = textOf(handle, CL_DEVICE_NAME);
  info.version = textOf(handle, CL_DEVICE_VERSION);
  info.processors = static_cast<int>(numberOf<cl_uint>(handle, CL_DEVICE_MAX_COMPUTE_UNITS));
  // A kernel's own limit may be below the device's, though hardly below this.
  info.threads =
      static_cast<int>(std::min<size_t>(numberOf<size_t>(handle, CL_DEVICE_MAX_WORK_GROUP_SIZE), 256));
  info.totalBytes = numberOf<int64_t>(handle, CL_DEVICE_GLOBAL_MEM_SIZE);
  info.maxTensorBytes = numberOf<int64_t>(handle, CL_DEVICE_MAX_MEM_ALLOC_SIZE);
  info.features = {feature::kInt8, feature::kInt16};
  if (numberOf<cl_bitfield>(handle, CL_DEVICE_DOUBLE_FP_CONFIG) != 0)
    info.features.emplace_back(feature::kFloat64);
  if (device.takesPtx)
    info.features.insert(info.features.end(),
                         {feature::kPtx, feature::kFloat16, toText(feature::kSubgroup, "=32")});
  staged::completeDescription(info, numberOf<int64_t>(handle, CL_DEVICE_LOCAL_MEM_SIZE));
  return device;
}

template <class Item, class Function, class... Arguments>
std::vector<Item> listed(Function function, Arguments... arguments) {
  cl_uint count = 0;
  if (function(arguments..., 0, nullptr, &count) != CL_SUCCESS || count == 0) return {};
  std::vector<Item> items(count);
  check(function(arguments..., count, items.data(), nullptr), "list OpenCL's devices");
  return items;
}

std::vector<PhysicalDevice> findDevices() {
  std::vector<PhysicalDevice> found;
  std::vector<std::string> refusals;
  for (cl_platform_id platform : listed<cl_platform_id>(api().clGetPlatformIDs)) {
    for (cl_device_id handle : listed<cl_device_id>(api().clGetDeviceIDs, platform, CL_DEVICE_TYPE_ALL)) {
      if (const char* lack = lackOf(handle))
        refusals.push_back(toText(textOf(handle, CL_DEVICE_NAME), " lacks ", lack));
      else
        found.push_back(describe(handle));
    }
  }
  staged::numberDevices(found, DeviceKind::opencl, refusals);
  return found;
}

}  // namespace

const std::vector<PhysicalDevice>& physicalDevices() {
  api();
  static const auto& found = *new auto(findDevices());
  return found;
}

}  // namespace planish::opencl
