#include "runtime/vulkan/gpu.h"

#include <cstring>

#include "runtime/kernel_abi.h"
#include "runtime/staged/description.h"

namespace planish::vulkan {
namespace {

// Copies between the host and the device go in pieces of this size.
constexpr size_t kStagingBytes = size_t{16} << 20;

constexpr VkPipelineStageFlags kWorkStages =
    VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT | VK_PIPELINE_STAGE_TRANSFER_BIT;

// With the flags for all of memory instead, NVIDIA's barriers take twice as long.
VkAccessFlags accessesOf(VkPipelineStageFlags stages, bool withReads) {
  const auto of = [&](VkPipelineStageFlags stage, VkAccessFlags read, VkAccessFlags write) {
    return (stages & stage) == 0 ? 0 : write | (withReads ? read : 0);
  };
  return of(VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT, VK_ACCESS_SHADER_READ_BIT, VK_ACCESS_SHADER_WRITE_BIT) |
         of(VK_PIPELINE_STAGE_TRANSFER_BIT, VK_ACCESS_TRANSFER_READ_BIT, VK_ACCESS_TRANSFER_WRITE_BIT) |
         of(VK_PIPELINE_STAGE_HOST_BIT, VK_ACCESS_HOST_READ_BIT, VK_ACCESS_HOST_WRITE_BIT);
}

}  // namespace

void addBarrier(VkCommandBuffer commands, VkPipelineStageFlags from, VkPipelineStageFlags to) {
  const VkMemoryBarrier barrier{.sType = VK_STRUCTURE_TYPE_MEMORY_BARRIER,
                                .srcAccessMask = accessesOf(from, false),
                                .dstAccessMask = accessesOf(to, true)};
  api().vkCmdPipelineBarrier(commands, from, to, 0, 1, &barrier, 0, nullptr, 0, nullptr);
}

Commands::Commands(Gpu& gpu)
    : gpu_(gpu),
      pool_(gpu.make(api().vkCreateCommandPool, api().vkDestroyCommandPool,
                     VkCommandPoolCreateInfo{.sType = VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO,
                                             .queueFamilyIndex = gpu.physical().queueFamily},
                     "make a command pool")),
      fence_(gpu.make(api().vkCreateFence, api().vkDestroyFence,
                      VkFenceCreateInfo{VK_STRUCTURE_TYPE_FENCE_CREATE_INFO}, "make a fence")) {
  const VkCommandBufferAllocateInfo info{.sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO,
                                         .commandPool = pool_.get(),
                                         .commandBufferCount = 1};
  check(api().vkAllocateCommandBuffers(gpu.device(), &info, &buffer_), "make a command buffer");
}

void Commands::record(const std::function<void(VkCommandBuffer)>& body) {
  const VkCommandBufferBeginInfo info{VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO};
  check(api().vkResetCommandPool(gpu_.device(), pool_.get(), 0), "record commands");
  check(api().vkBeginCommandBuffer(buffer_, &info), "record commands");
  addBarrier(buffer_, kWorkStages, kWorkStages);
  body(buffer_);
  addBarrier(buffer_, VK_PIPELINE_STAGE_TRANSFER_BIT, VK_PIPELINE_STAGE_HOST_BIT);
  check(api().vkEndCommandBuffer(buffer_), "record commands");
}

void Commands::submit() const { gpu_.submit(buffer_, fence_.get()); }

Gpu::Gpu(const PhysicalDevice& physical) : physical_(physical), device_(open(physical)) {
  api().vkGetDeviceQueue(device_, physical.queueFamily, 0, &queue_);
  api().vkGetPhysicalDeviceMemoryProperties(physical.handle, &memory_);
  const VkPushConstantRange parameters{VK_SHADER_STAGE_COMPUTE_BIT, 0, sizeof(VulkanParameters)};
  const VkPipelineLayoutCreateInfo layout{.sType = VK_STRUCTURE_TYPE_PIPELINE_LAYOUT_CREATE_INFO,
                                          .pushConstantRangeCount = 1,
                                          .pPushConstantRanges = &parameters};
  check(api().vkCreatePipelineLayout(device_, &layout, nullptr, &layout_), "make a pipeline layout");
}

void Gpu::submit(VkCommandBuffer commands, VkFence fence) {
  const VkSubmitInfo info{
      .sType = VK_STRUCTURE_TYPE_SUBMIT_INFO, .commandBufferCount = 1, .pCommandBuffers = &commands};
  check(api().vkResetFences(device_, 1, &fence), "run on the device");
  {
    const std::scoped_lock lock(queueMutex_);
    check(api().vkQueueSubmit(queue_, 1, &info, fence), "run on the device");
  }
  check(api().vkWaitForFences(device_, 1, &fence, VK_TRUE, UINT64_MAX), "run on the device");
}

uint32_t Gpu::memoryTypeFor(uint32_t allowed, bool isMapped) const {
  const VkFlags needed = isMapped ? VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT
                                  : VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT;
  // The host reads uncached memory very slowly.
  for (const VkFlags wanted : {isMapped ? needed | VK_MEMORY_PROPERTY_HOST_CACHED_BIT : needed, needed})
    for (uint32_t type = 0; type < memory_.memoryTypeCount; ++type)
      if ((allowed >> type & 1) != 0 && (memory_.memoryTypes[type].propertyFlags & wanted) == wanted)
        return type;
  fail("the device has no memory that suits a buffer");
}

Buffer Gpu::makeBuffer(size_t bytes, bool isMapped) const {
  const std::string doing =
      toText("allocate ", bytes, " bytes ", isMapped ? "for copies to " : "on ", physical_.info.device);
  Buffer buffer{.bytes = staged::paddedBytes(bytes, physical_.info)};
  VkBufferCreateInfo info{.sType = VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO,
                          .size = buffer.bytes,
                          .usage = VK_BUFFER_USAGE_TRANSFER_SRC_BIT | VK_BUFFER_USAGE_TRANSFER_DST_BIT};
  if (!isMapped) info.usage |= VK_BUFFER_USAGE_STORAGE_BUFFER_BIT | VK_BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT;
  buffer.handle = make(api().vkCreateBuffer, api().vkDestroyBuffer, info, doing.c_str());

  VkMemoryRequirements needs{};
  api().vkGetBufferMemoryRequirements(device_, buffer.handle.get(), &needs);
  const VkMemoryAllocateFlagsInfo addressed{.sType = VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_FLAGS_INFO,
                                            .flags = VK_MEMORY_ALLOCATE_DEVICE_ADDRESS_BIT};
  const VkMemoryAllocateInfo memory{VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO, isMapped ? nullptr : &addressed,
                                    needs.size, memoryTypeFor(needs.memoryTypeBits, isMapped)};
  // A driver need not notice this itself.
  if (allocations_ >= physical_.limits.maxMemoryAllocationCount)
    check(VK_ERROR_TOO_MANY_OBJECTS, doing.c_str());
  const Owned<VkDeviceMemory> made = make(api().vkAllocateMemory, api().vkFreeMemory, memory, doing.c_str());
  ++allocations_;
  buffer.memory = {made.get(), [this, made](VkDeviceMemory) { --allocations_; }};
  check(api().vkBindBufferMemory(device_, buffer.handle.get(), buffer.memory.get(), 0), doing.c_str());
  if (isMapped) {
    check(api().vkMapMemory(device_, buffer.memory.get(), 0, VK_WHOLE_SIZE, 0,
                            reinterpret_cast<void**>(&buffer.start)),
          doing.c_str());
  } else {
    const VkBufferDeviceAddressInfo which{.sType = VK_STRUCTURE_TYPE_BUFFER_DEVICE_ADDRESS_INFO,
                                          .buffer = buffer.handle.get()};
    buffer.start = pointerFor(api().vkGetBufferDeviceAddress(device_, &which));
  }
  return buffer;
}

std::shared_ptr<void> Gpu::allocate(size_t bytes) {
  const Buffer buffer = makeBuffer(bytes, false);
  {
    const std::scoped_lock lock(buffersMutex_);
    buffers_[buffer.start] = buffer;
  }
  return {buffer.start, [this, forks = forkCount()](const std::byte* start) {
            if (forks != forkCount()) return;
            const std::scoped_lock lock(buffersMutex_);
            buffers_.erase(start);
          }};
}

std::optional<Gpu::Place> Gpu::placeOf(const void* pointer, size_t bytes) {
  const auto* start = static_cast<const std::byte*>(pointer);
  // In a host's address the highest bits are all alike.
  if (const uint64_t top = reinterpret_cast<uint64_t>(pointer) / kDeviceBit; top == 0 || top == 3)
    return std::nullopt;
  const std::scoped_lock lock(buffersMutex_);
  if (const auto after = buffers_.upper_bound(start); after != buffers_.begin()) {
    const Buffer& buffer = std::prev(after)->second;
    if (const auto offset = static_cast<size_t>(start - buffer.start); offset + bytes <= buffer.bytes)
      return Place{buffer.handle.get(), offset};
  }
  fail("a tensor's memory was not allocated on ", physical_.info.device);
}

void Gpu::copyOnDevice(Place to, Place from, size_t bytes) {
  const VkBufferCopy region{from.offset, to.offset, bytes};
  copying_.record(
      [&](VkCommandBuffer commands) { api().vkCmdCopyBuffer(commands, from.buffer, to.buffer, 1, &region); });
  copying_.submit();
}

void Gpu::copy(void* destination, const void* source, size_t bytes) {
  if (bytes == 0) return;
  const std::optional<Place> to = placeOf(destination, bytes);
  const std::optional<Place> from = placeOf(source, bytes);
  if (!to && !from) fail("a tensor's memory was not allocated on ", physical_.info.device);
  const std::scoped_lock lock(copyMutex_);
  if (to && from) return copyOnDevice(*to, *from, bytes);
  if (!staging_.handle) staging_ = makeMapped(kStagingBytes);
  const Place staged{staging_.handle.get(), 0};
  for (size_t done = 0; done < bytes; done += kStagingBytes) {
    const size_t piece = std::min(bytes - done, kStagingBytes);
    if (to) {
      std::memcpy(staging_.start, static_cast<const std::byte*>(source) + done, piece);
      copyOnDevice({to->buffer, to->offset + done}, staged, piece);
    } else {
      copyOnDevice(staged, {from->buffer, from->offset + done}, piece);
      std::memcpy(static_cast<std::byte*>(destination) + done, staging_.start, piece);
    }
  }
}

std::optional<int64_t> Gpu::freeBytes() const {
  if (!physical_.hasBudget) return std::nullopt;
  VkPhysicalDeviceMemoryBudgetPropertiesEXT budget{
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MEMORY_BUDGET_PROPERTIES_EXT};
  VkPhysicalDeviceMemoryProperties2 properties{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MEMORY_PROPERTIES_2,
                                               &budget};
  api().vkGetPhysicalDeviceMemoryProperties2(physical_.handle, &properties);
  const uint32_t heap = memory_.memoryTypes[memoryTypeFor(UINT32_MAX, false)].heapIndex;
  return static_cast<int64_t>(budget.heapBudget[heap] -
                              std::min(budget.heapUsage[heap], budget.heapBudget[heap]));
}

}  // namespace planish::vulkan
