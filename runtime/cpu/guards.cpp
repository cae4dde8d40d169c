#include "runtime/cpu/guards.h"

#include <algorithm>
#include <map>

#include "runtime/artifact_layout.h"

namespace planish {
namespace {

// An arena's buffer ends where the next one starts.
size_t arenaBytesAt(const GuardedStep& guarded, int64_t offset) {
  int64_t end = guarded.slots[guarded.routine.arena_bytes];
  for (const auto& step : guarded.routine.steps)
    for (const format::Buffer& other : step->buffers)
      if (other.space() == format::Space::Arena && guarded.slots[other.index()] > offset)
        end = std::min(end, guarded.slots[other.index()]);
  return end - offset;
}

size_t bytesOf(const GuardedStep& guarded, const format::Buffer& buffer) {
  if (buffer.space() == format::Space::Arena) return arenaBytesAt(guarded, guarded.slots[buffer.index()]);
  if (buffer.space() == format::Space::Argument) return guarded.arguments[buffer.index()].bytes();
  return guarded.program.constants[buffer.index()].bytes();
}

}  // namespace

void runGuarded(const GuardedStep& guarded, const Job& job, uint32_t tasks) {
  for (const bool atEnd : {false, true}) {
    // A buffer that a step names twice has one copy.
    std::map<std::pair<void*, size_t>, FencedPages> copies;
    std::vector<void*> buffers;
    for (const format::Buffer& buffer : guarded.step.buffers) {
      void* original = job.buffers[buffers.size()];
      const size_t bytes = bytesOf(guarded, buffer);
      const size_t room = buffer.space() == format::Space::Argument ? bytes : alignedBufferBytes(bytes);
      std::byte* copy = copies.try_emplace({original, bytes}, room, atEnd).first->second.bytes().data();
      std::copy_n(static_cast<std::byte*>(original), bytes, copy);
      buffers.push_back(copy);
    }
    const FencedPages scratch(alignedBufferBytes(guarded.slots[guarded.routine.scratch_bytes]), atEnd);
    Job{job.kernel, buffers.data(), job.sizes, job.status, scratch.bytes().data()}.run(0, tasks, 0);
    if (!atEnd) continue;
    for (const auto& [place, copy] : copies) {
      const std::span original(static_cast<std::byte*>(place.first), place.second);
      if (const auto now = copy.bytes().first(original.size()); !std::ranges::equal(now, original))
        std::ranges::copy(now, original.begin());
    }
  }
}

}  // namespace planish
