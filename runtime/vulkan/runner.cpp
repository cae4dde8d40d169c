// Runs an executable by submitting one command buffer. Kernels find their buffers through a table in device
// memory, so new addresses need no new commands.
#include "runtime/staged/runner.h"

#include <algorithm>

#include "runtime/vulkan/executable.h"

namespace planish::vulkan {
namespace {

constexpr VkPipelineStageFlags kCompute = VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT;
constexpr VkPipelineStageFlags kTransfer = VK_PIPELINE_STAGE_TRANSFER_BIT;

// The buffers that launches have used since the last barrier. A step writes its last buffer and no other.
class Hazards {
 public:
  // Whether `step` must wait for those before it. One with further stages may also write a workspace.
  bool add(const format::StepT& step, bool hasStages) {
    const format::Buffer& result = step.buffers.back();
    const auto isIn = [](const std::vector<format::Buffer>& buffers, const format::Buffer& buffer) {
      // Two arguments may be parts of one variable.
      return std::ranges::any_of(buffers, [&](const format::Buffer& other) {
        return other.space() == buffer.space() &&
               (other.index() == buffer.index() || other.space() == format::Space::Argument);
      });
    };
    const bool waits = hasStages || isIn(used_, result) ||
                       std::ranges::any_of(step.buffers, [&](const format::Buffer& buffer) {
                         return isIn(written_, buffer);
                       });
    if (waits) {
      used_.clear();
      written_.clear();
    }
    used_.insert(used_.end(), step.buffers.begin(), step.buffers.end());
    written_.push_back(result);
    return waits;
  }

 private:
  std::vector<format::Buffer> used_;
  std::vector<format::Buffer> written_;
};

class CommandRunner final : public staged::StagedRunner {
 public:
  CommandRunner(const Executable& executable, const format::RoutineT& routine)
      : StagedRunner(executable.driver, executable.program, routine, executable.constants),
        executable_(executable),
        gpu_(executable.gpu),
        commands_(gpu_) {}

 private:
  std::byte* makeMirror(size_t bytes) override {
    mirror_ = {};
    mirror_ = gpu_.makeMapped(bytes);
    return mirror_.start;
  }

  void execute(Changes changes) override {
    if (changes.addresses)
      std::ranges::transform(plan().buffers(), reinterpret_cast<VkDeviceAddress*>(mirror_.start), addressOf);
    if (changes.launches) commands_.record([this](VkCommandBuffer commands) { recordRun(commands); });
    commands_.submit();
  }

  void recordRun(VkCommandBuffer commands) {
    VkBuffer block = gpu_.placeOf(layout().block, layout().end)->buffer;
    const VkBufferCopy sent{0, 0, layout().outputs};
    const VkBufferCopy fetched{layout().status, layout().status, layout().end - layout().status};
    api().vkCmdCopyBuffer(commands, mirror_.handle.get(), block, 1, &sent);
    addBarrier(commands, kTransfer, kCompute | kTransfer);
    recordLaunches(commands);
    addBarrier(commands, kCompute, kTransfer);
    api().vkCmdCopyBuffer(commands, block, mirror_.handle.get(), 1, &fetched);
  }

  void recordLaunches(VkCommandBuffer commands) {
    Hazards hazards;
    const std::span<const Launch> launches = plan().launches();
    for (size_t i = 0; i < launches.size(); ++i) {
      const format::StepT& step = *launches[i].step;
      const bool hasStages = i + 1 < launches.size() &&
                             std::ranges::equal(plan().buffers(launches[i + 1]), plan().buffers(launches[i]));
      if (hazards.add(step, hasStages)) addBarrier(commands, kCompute, kCompute);
      dispatch(commands, launches[i]);
    }
  }

  void dispatch(VkCommandBuffer commands, const Launch& launch) {
    const VkDeviceAddress block = addressOf(layout().block);
    const uint32_t most = gpu_.physical().limits.maxComputeWorkGroupCount[0];
    api().vkCmdBindPipeline(commands, VK_PIPELINE_BIND_POINT_COMPUTE,
                            executable_.pipelines[launch.step->kernel].get());
    for (uint64_t first = 0; first < launch.grid[0]; first += most) {
      const VulkanParameters parameters{block + launch.firstBuffer * sizeof(VkDeviceAddress),
                                        block + layout().sizes, block + layout().status,
                                        static_cast<uint32_t>(first)};
      api().vkCmdPushConstants(commands, gpu_.layout(), VK_SHADER_STAGE_COMPUTE_BIT, 0, sizeof(parameters),
                               &parameters);
      api().vkCmdDispatch(commands, std::min(launch.grid[0] - parameters.firstBlock, most), 1, 1);
    }
  }

  std::vector<double> measure(bool byLaunch) override {
    const PhysicalDevice& physical = gpu_.physical();
    if (physical.timestampBits == 0) fail(physical.info.device, " has no timestamps");
    const uint32_t count = byLaunch ? plan().launches().size() + 1 : 2;
    const VkQueryPoolCreateInfo info{.sType = VK_STRUCTURE_TYPE_QUERY_POOL_CREATE_INFO,
                                     .queryType = VK_QUERY_TYPE_TIMESTAMP,
                                     .queryCount = count};
    const Owned<VkQueryPool> marks =
        gpu_.make(api().vkCreateQueryPool, api().vkDestroyQueryPool, info, "make timestamps");
    Commands timed(gpu_);
    timed.record([&](VkCommandBuffer commands) {
      api().vkCmdResetQueryPool(commands, marks.get(), 0, count);
      for (uint32_t mark = 0; mark < count; ++mark) {
        if (mark > 0) byLaunch ? dispatch(commands, plan().launches()[mark - 1]) : recordLaunches(commands);
        addBarrier(commands, kCompute, kCompute);
        api().vkCmdWriteTimestamp(commands, VK_PIPELINE_STAGE_BOTTOM_OF_PIPE_BIT, marks.get(), mark);
      }
    });
    timed.submit();
    std::vector<uint64_t> ticks(count);
    check(api().vkGetQueryPoolResults(gpu_.device(), marks.get(), 0, count, count * sizeof(uint64_t),
                                      ticks.data(), sizeof(uint64_t),
                                      VK_QUERY_RESULT_64_BIT | VK_QUERY_RESULT_WAIT_BIT),
          "read timestamps");
    std::vector<double> seconds(count - 1);
    for (size_t i = 0; i < seconds.size(); ++i)
      seconds[i] =
          static_cast<double>((ticks[i + 1] - ticks[i]) & UINT64_MAX >> (64 - physical.timestampBits)) *
          physical.limits.timestampPeriod * 1e-9;
    return seconds;
  }

  const Executable& executable_;
  Gpu& gpu_;
  Buffer mirror_;
  Commands commands_;
};

}  // namespace

std::vector<std::unique_ptr<Runner>> Executable::makeRunners() const {
  std::vector<std::unique_ptr<Runner>> runners(description.routines.size());
  for (size_t block = 0; block < runners.size(); ++block)
    runners[block] = std::make_unique<CommandRunner>(*this, *description.routines[block]);
  return runners;
}

}  // namespace planish::vulkan
