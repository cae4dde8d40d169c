#include "runtime/staged/constants.h"

#include <algorithm>

#include "runtime/launch_plan.h"

namespace planish::staged {
namespace {

// Vulkan promises allocations of 1 GiB, and OpenCL of 128 MiB. A larger constant gets a block of its own.
constexpr uint64_t kBlockBytes = uint64_t{64} << 20;

}  // namespace

Constants::Constants(Driver& driver, const Artifact& artifact, const format::ExecutableT& executable)
    : addresses_(artifact.program().constants.size()) {
  const std::vector<format::Constant>& all = artifact.program().constants;
  const std::set<uint32_t> distinct = usedConstants(executable);
  std::vector used(distinct.begin(), distinct.end());
  std::ranges::sort(used, {}, [&](uint32_t index) { return all[index].offset(); });

  const auto endOf = [&](uint32_t index) { return all[index].offset() + all[index].bytes(); };
  for (auto first = used.begin(); first != used.end();) {
    const uint64_t begin = all[*first].offset();
    uint64_t end = endOf(*first);
    auto last = first;
    for (; last != used.end() && endOf(*last) <= std::max(end, begin + kBlockBytes); ++last)
      end = std::max(end, endOf(*last));
    auto* block = static_cast<std::byte*>(blocks_.emplace_back(driver.allocate(end - begin)).get());
    const std::span<const std::byte> bytes = artifact.weights().subspan(begin, end - begin);
    driver.copy(block, bytes.data(), bytes.size());
    artifact.file().release(bytes);
    for (; first != last; ++first) addresses_[*first] = block + (all[*first].offset() - begin);
  }
}

}  // namespace planish::staged
