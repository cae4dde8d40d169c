// One open Vulkan device: its queue, its memory, and ownership of its objects.
#pragma once

#include <functional>
#include <map>
#include <mutex>
#include <optional>

#include "runtime/vulkan/devices.h"

namespace planish::vulkan {

template <class Handle>
using Owned = std::shared_ptr<std::remove_pointer_t<Handle>>;

// A buffer with memory of its own.
struct Buffer {
  Owned<VkDeviceMemory> memory;
  Owned<VkBuffer> handle;
  size_t bytes = 0;
  std::byte* start = nullptr;  // mapped, or else a pointer as `pointerFor` makes them
};

// A device address may equal a host's, so the rest of the runtime sees it with a bit flipped that no host
// uses.
inline constexpr uint64_t kDeviceBit = uint64_t{1} << 62;
inline std::byte* pointerFor(VkDeviceAddress address) {
  return reinterpret_cast<std::byte*>(address ^ kDeviceBit);
}
inline VkDeviceAddress addressOf(const void* pointer) {
  return reinterpret_cast<uint64_t>(pointer) ^ kDeviceBit;
}

class Gpu;

// A command buffer that can be submitted any number of times, by one thread at a time.
class Commands {
 public:
  explicit Commands(Gpu& gpu);

  // They follow all that has run before, and the host sees what they write.
  void record(const std::function<void(VkCommandBuffer)>& body);
  // Waits for the end.
  void submit() const;

 private:
  Gpu& gpu_;
  Owned<VkCommandPool> pool_;
  Owned<VkFence> fence_;
  VkCommandBuffer buffer_ = nullptr;
};

// Makes what the stages `from` have written visible to the stages `to`.
void addBarrier(VkCommandBuffer commands, VkPipelineStageFlags from, VkPipelineStageFlags to);

// Lives as long as the process.
class Gpu {
 public:
  explicit Gpu(const PhysicalDevice& physical);

  const PhysicalDevice& physical() const { return physical_; }
  VkDevice device() const { return device_; }
  VkPipelineLayout layout() const { return layout_; }

  template <class Handle>
  Owned<Handle> own(Handle handle, void (*destroy)(VkDevice, Handle, const VkAllocationCallbacks*)) const {
    return {handle, [device = device_, destroy, forks = api().forks](Handle made) {
              if (forks == forkCount()) destroy(device, made, nullptr);
            }};
  }
  template <class Info, class Handle>
  Owned<Handle> make(VkResult (*create)(VkDevice, const Info*, const VkAllocationCallbacks*, Handle*),
                     void (*destroy)(VkDevice, Handle, const VkAllocationCallbacks*), const Info& info,
                     const char* doing) const {
    Handle handle = nullptr;
    check(create(device_, &info, nullptr, &handle), doing);
    return own(handle, destroy);
  }

  // The host can read and write it.
  Buffer makeMapped(size_t bytes) const { return makeBuffer(bytes, true); }
  std::shared_ptr<void> allocate(size_t bytes);
  // Waits for the end.
  void copy(void* destination, const void* source, size_t bytes);
  std::optional<int64_t> freeBytes() const;

  struct Place {
    VkBuffer buffer;
    VkDeviceSize offset;
  };
  // Nothing for host memory.
  std::optional<Place> placeOf(const void* pointer, size_t bytes);

  void submit(VkCommandBuffer commands, VkFence fence);

 private:
  Buffer makeBuffer(size_t bytes, bool isMapped) const;
  uint32_t memoryTypeFor(uint32_t allowed, bool isMapped) const;
  void copyOnDevice(Place to, Place from, size_t bytes);

  const PhysicalDevice& physical_;
  VkDevice device_;
  VkPhysicalDeviceMemoryProperties memory_{};
  mutable std::atomic<uint32_t> allocations_ = 0;
  VkPipelineLayout layout_ = nullptr;
  std::mutex queueMutex_;
  VkQueue queue_ = nullptr;
  std::mutex buffersMutex_;
  std::map<const std::byte*, Buffer> buffers_;
  std::mutex copyMutex_;
  Commands copying_{*this};
  Buffer staging_;
};

}  // namespace planish::vulkan
