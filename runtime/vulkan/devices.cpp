#include "runtime/vulkan/devices.h"

#include <algorithm>
#include <utility>

#include "runtime/gpu_features.h"
#include "runtime/staged/description.h"

namespace planish::vulkan {
namespace {

constexpr const char* kPortabilityExtension = "VK_KHR_portability_subset";

template <class Head, class Part>
void attach(Head& head, Part& part) {
  part.pNext = std::exchange(head.pNext, &part);
}

// They point at each other, and so stay in place.
struct Features {
  Features(bool hasSizeControl, bool hasMatrices) {
    attach(all, from11);
    attach(all, from12);
    if (hasSizeControl) attach(all, sizeControl);
    if (hasMatrices) attach(all, matrices);
  }
  Features(Features&&) = delete;

  VkPhysicalDeviceFeatures2 all{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FEATURES_2};
  VkPhysicalDeviceVulkan11Features from11{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_1_FEATURES};
  VkPhysicalDeviceVulkan12Features from12{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_FEATURES};
  VkPhysicalDeviceSubgroupSizeControlFeatures sizeControl{
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SUBGROUP_SIZE_CONTROL_FEATURES};
  MatrixFeatures matrices;
};

// Asks one device about itself.
class Survey {
 public:
  explicit Survey(VkPhysicalDevice handle)
      : extensions_(
            listed<VkExtensionProperties>(api().vkEnumerateDeviceExtensionProperties, handle, nullptr)),
        features_(offers(VK_EXT_SUBGROUP_SIZE_CONTROL_EXTENSION_NAME), offers(kMatrixExtension)) {
    device_.handle = handle;
    api().vkGetPhysicalDeviceProperties(handle, &all_.properties);
    if (all_.properties.apiVersion < VK_API_VERSION_1_2) return;
    attach(all_, from11_);
    attach(all_, from12_);
    if (all_.properties.apiVersion >= VK_API_VERSION_1_3) attach(all_, buffers_);
    if (offers(VK_EXT_SUBGROUP_SIZE_CONTROL_EXTENSION_NAME)) attach(all_, sizes_);
    if (offers(VK_NV_SHADER_SM_BUILTINS_EXTENSION_NAME)) attach(all_, multiprocessors_);
    api().vkGetPhysicalDeviceProperties2(handle, &all_);
    api().vkGetPhysicalDeviceFeatures2(handle, &features_.all);
  }

  const char* name() const { return all_.properties.deviceName; }
  DeviceKind kind() const {
    return from12_.driverID == VK_DRIVER_ID_MOLTENVK ? DeviceKind::metal : DeviceKind::vulkan;
  }

  // Null if it has all that every kernel needs.
  const char* lack() const {
    if (all_.properties.apiVersion < VK_API_VERSION_1_2) return "Vulkan 1.2";
    if (!features_.from12.bufferDeviceAddress) return "bufferDeviceAddress";
    if (!features_.all.features.shaderInt64) return "shaderInt64";
    return from12_.shaderSignedZeroInfNanPreserveFloat32 ? nullptr : "shaderSignedZeroInfNanPreserveFloat32";
  }

  PhysicalDevice describe() {
    const VkPhysicalDeviceProperties& properties = all_.properties;
    DeviceInfo& info = device_.info;
    device_.limits = properties.limits;
    device_.hasBudget = offers(VK_EXT_MEMORY_BUDGET_EXTENSION_NAME);
    if (offers(kPortabilityExtension)) device_.extensions.push_back(kPortabilityExtension);
    info.type = properties.deviceType == VK_PHYSICAL_DEVICE_TYPE_CPU              ? DeviceType::software
                : properties.deviceType == VK_PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU ? DeviceType::integrated
                                                                                  : DeviceType::discrete;
    info.model = name();
    info.version = toText("Vulkan ", VK_API_VERSION_MAJOR(properties.apiVersion), ".",
                          VK_API_VERSION_MINOR(properties.apiVersion), ", ", from12_.driverName, " ",
                          from12_.driverInfo);
    info.processors = info.type == DeviceType::software ? usableProcessorCount()
                                                        : static_cast<int>(multiprocessors_.shaderSMCount);
    info.threads = static_cast<int>(std::min(properties.limits.maxComputeWorkGroupInvocations,
                                             properties.limits.maxComputeWorkGroupSize[0]));
    describeMemory();
    chooseQueue();
    describeNumbers();
    if (describeSubgroups()) describeMatrices();
    staged::completeDescription(info, properties.limits.maxComputeSharedMemorySize);
    return device_;
  }

 private:
  bool offers(const char* extension) const { return contains(extensions_, extension); }

  bool addIf(bool isThere, std::string feature) {
    if (isThere) device_.info.features.push_back(std::move(feature));
    return isThere;
  }

  void describeMemory() {
    VkPhysicalDeviceMemoryProperties memory{};
    api().vkGetPhysicalDeviceMemoryProperties(device_.handle, &memory);
    VkDeviceSize largest = 0;
    for (const VkMemoryHeap& heap : std::span(memory.memoryHeaps, memory.memoryHeapCount))
      if ((heap.flags & VK_MEMORY_HEAP_DEVICE_LOCAL_BIT) != 0) largest = std::max(largest, heap.size);
    device_.info.totalBytes = static_cast<int64_t>(largest);
    device_.info.maxTensorBytes =
        static_cast<int64_t>(std::min({largest, from11_.maxMemoryAllocationSize, buffers_.maxBufferSize}));
  }

  void chooseQueue() {
    const auto families =
        listed<VkQueueFamilyProperties>(api().vkGetPhysicalDeviceQueueFamilyProperties, device_.handle);
    // A queue that cannot draw has less to wait for at a barrier.
    const auto best = std::ranges::max_element(families, {}, [](const VkQueueFamilyProperties& family) {
      return std::tuple((family.queueFlags & VK_QUEUE_COMPUTE_BIT) != 0, family.timestampValidBits > 0,
                        (family.queueFlags & VK_QUEUE_GRAPHICS_BIT) == 0);
    });
    device_.queueFamily = best - families.begin();
    device_.timestampBits = families[device_.queueFamily].timestampValidBits;
  }

  void describeNumbers() {
    const VkPhysicalDeviceFeatures& core = features_.all.features;
    addIf(features_.from12.shaderInt8 && features_.from12.storageBuffer8BitAccess, feature::kInt8);
    const bool shorts = addIf(core.shaderInt16 && features_.from11.storageBuffer16BitAccess, feature::kInt16);
    hasHalves_ =
        addIf(shorts && features_.from12.shaderFloat16 && from12_.shaderSignedZeroInfNanPreserveFloat16,
              feature::kFloat16);
    const bool doubles =
        addIf(core.shaderFloat64 && from12_.shaderSignedZeroInfNanPreserveFloat64, feature::kFloat64);
    // A device may demand the same mode for every width.
    const auto forAll = [&](VkBool32 half, VkBool32 single, VkBool32 twice) {
      return single && (half || !hasHalves_) && (twice || !doubles);
    };
    addIf(forAll(from12_.shaderRoundingModeRTEFloat16, from12_.shaderRoundingModeRTEFloat32,
                 from12_.shaderRoundingModeRTEFloat64),
          feature::kRounding);
    const std::array keeps{from12_.shaderDenormPreserveFloat16, from12_.shaderDenormPreserveFloat32,
                           from12_.shaderDenormPreserveFloat64};
    if (from12_.denormBehaviorIndependence == VK_SHADER_FLOAT_CONTROLS_INDEPENDENCE_ALL ||
        forAll(keeps[0], keeps[1], keeps[2]))
      for (size_t i = 0; i < keeps.size(); ++i) addIf(keeps[i], toText(feature::kSubnormals, 16 << i));
  }

  // Kernels rely on subgroups only where a pipeline can demand their size, and that they be full.
  bool describeSubgroups() {
    constexpr uint32_t kUsualSize = 32;
    constexpr VkFlags kOperations = VK_SUBGROUP_FEATURE_BASIC_BIT | VK_SUBGROUP_FEATURE_SHUFFLE_BIT;
    if (!features_.sizeControl.subgroupSizeControl || !features_.sizeControl.computeFullSubgroups ||
        (sizes_.requiredSubgroupSizeStages & from11_.subgroupSupportedStages & VK_SHADER_STAGE_COMPUTE_BIT) ==
            0 ||
        (from11_.subgroupSupportedOperations & kOperations) != kOperations)
      return false;
    const uint32_t size = std::clamp(kUsualSize, sizes_.minSubgroupSize, sizes_.maxSubgroupSize);
    const uint64_t threads = uint64_t{size} * sizes_.maxComputeWorkgroupSubgroups;
    if (size < 4 || size > 64 || threads < 128) return false;
    device_.info.threads = static_cast<int>(std::min<uint64_t>(device_.info.threads, threads));
    device_.extensions.push_back(VK_EXT_SUBGROUP_SIZE_CONTROL_EXTENSION_NAME);
    return addIf(true, toText(feature::kSubgroup, "=", size));
  }

  void describeMatrices() {
    if (!features_.matrices.isSupported || !features_.from12.vulkanMemoryModelDeviceScope || !hasHalves_)
      return;
    std::vector<MatrixProperties> kinds = listed<MatrixProperties>(api().listMatrices, device_.handle);
    std::erase_if(kinds, [](const MatrixProperties& kind) {
      const auto fits = [](uint32_t side) { return side == 8 || side == 16; };
      return kind.left != VK_COMPONENT_TYPE_FLOAT16_NV || kind.right != kind.left ||
             kind.sums != VK_COMPONENT_TYPE_FLOAT32_NV || kind.result != kind.sums ||
             kind.scope != VK_SCOPE_SUBGROUP_NV || !fits(kind.rows) || !fits(kind.columns) ||
             !fits(kind.depth);
    });
    if (kinds.empty()) return;
    const MatrixProperties best = std::ranges::max(
        kinds, {}, [](const MatrixProperties& kind) { return kind.rows * kind.columns * kind.depth; });
    device_.extensions.push_back(kMatrixExtension);
    addIf(true, toText(feature::kMatrix, "=", best.rows, "x", best.columns, "x", best.depth));
  }

  std::vector<VkExtensionProperties> extensions_;
  Features features_;
  VkPhysicalDeviceProperties2 all_{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2};
  VkPhysicalDeviceVulkan11Properties from11_{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_1_PROPERTIES};
  VkPhysicalDeviceVulkan12Properties from12_{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_PROPERTIES};
  VkPhysicalDeviceSubgroupSizeControlProperties sizes_{
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SUBGROUP_SIZE_CONTROL_PROPERTIES};
  VkPhysicalDeviceShaderSMBuiltinsPropertiesNV multiprocessors_{
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_SM_BUILTINS_PROPERTIES_NV};
  VkPhysicalDeviceMaintenance4Properties buffers_{
      .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MAINTENANCE_4_PROPERTIES, .maxBufferSize = UINT64_MAX};
  bool hasHalves_ = false;
  PhysicalDevice device_;
};

std::vector<PhysicalDevice> findDevices(DeviceKind kind) {
  std::vector<PhysicalDevice> found;
  std::vector<std::string> refusals;
  for (VkPhysicalDevice handle : listed<VkPhysicalDevice>(api().vkEnumeratePhysicalDevices, api().instance)) {
    Survey survey(handle);
    if (survey.kind() != kind) continue;
    if (survey.lack() != nullptr)
      refusals.push_back(toText(survey.name(), " lacks ", survey.lack()));
    else
      found.push_back(survey.describe());
  }
  staged::numberDevices(found, kind, refusals);
  return found;
}

}  // namespace

const std::vector<PhysicalDevice>& physicalDevices(DeviceKind kind) {
  api();
  if (kind == DeviceKind::metal) {
    static const auto& apples = *new auto(findDevices(kind));
    return apples;
  }
  static const auto& others = *new auto(findDevices(kind));
  return others;
}

VkDevice open(const PhysicalDevice& device) {
  const DeviceInfo& info = device.info;
  const auto has = [&](const char* feature) { return std::ranges::count(info.features, feature) > 0; };
  Features features(info.subgroupSize != 0, info.tensorCores);
  features.all.features.shaderInt64 = features.from12.bufferDeviceAddress = VK_TRUE;
  features.from12.shaderInt8 = features.from12.storageBuffer8BitAccess = has(feature::kInt8);
  features.all.features.shaderInt16 = features.from11.storageBuffer16BitAccess = has(feature::kInt16);
  features.from12.shaderFloat16 = has(feature::kFloat16);
  features.all.features.shaderFloat64 = has(feature::kFloat64);
  features.sizeControl.subgroupSizeControl = features.sizeControl.computeFullSubgroups = VK_TRUE;
  features.matrices.isSupported = features.from12.vulkanMemoryModel = info.tensorCores;
  features.from12.vulkanMemoryModelDeviceScope = info.tensorCores;

  const float priority = 1;
  const VkDeviceQueueCreateInfo queue{.sType = VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO,
                                      .queueFamilyIndex = device.queueFamily,
                                      .queueCount = 1,
                                      .pQueuePriorities = &priority};
  const VkDeviceCreateInfo description{
      .sType = VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO,
      .pNext = &features.all,
      .queueCreateInfoCount = 1,
      .pQueueCreateInfos = &queue,
      .enabledExtensionCount = static_cast<uint32_t>(device.extensions.size()),
      .ppEnabledExtensionNames = device.extensions.data()};
  VkDevice opened = nullptr;
  check(api().vkCreateDevice(device.handle, &description, nullptr, &opened), "open the device");
  return opened;
}

}  // namespace planish::vulkan
