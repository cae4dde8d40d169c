#include "targets/gpu/team.h"

#include <numeric>

namespace planish::gpu {
namespace {

// How many threads' values one thread fetches from shared memory.
constexpr int kMostMembers = 16;

// Exchanges any value, as 32-bit words.
Val exchange(BlockKernel& kernel, Val value, int distance) {
  const mlir::Type word = kernel.integerType(32);
  const mlir::Type bits = kernel.integerType(value.bits());
  Val words = value.bits() == 64 ? reinterpret(value, codegen::Code::vectorType(word, 2 * value.lanes()))
                                 : convertUnsigned(bitcast(value, bits), word);
  for (int i = 0; i < words.lanes(); ++i) words = words.with(i, kernel.exchange(words[i], distance));
  return reinterpret(value.bits() == 64 ? words : convert(words, bits), value.type());
}

// The values of this thread and its neighbours at `stride`, in order.
Vals shareAmong(BlockKernel& kernel, int members, int stride, Val value) {
  const int lanes = value.lanes();
  const mlir::Type stored = value.bits() < 32 ? kernel.integerType(32) : value.elementType();
  const auto slotOf = [&](Val thread) { return kernel.shared(stored, 0).advance(thread * lanes, lanes); };
  slotOf(kernel.thread()).store(convertUnsigned(value, stored));
  kernel.barrier();
  const Pointer first = slotOf(kernel.thread() & ~((members - 1) * stride));
  Vals parts;
  for (int member = 0; member < members; ++member)
    parts.push_back(convert((first + member * stride * lanes).load(lanes), value.elementType()));
  kernel.barrier();
  return parts;
}

}  // namespace

Val combineOver(BlockKernel& kernel, Team team, Val value, const Combiner& combine) {
  const int span = team.size * team.stride;
  for (int distance = team.stride; distance < std::min(span, team.warp); distance *= 2)
    value = combine(value, exchange(kernel, value, distance));
  for (int stride = std::max(team.stride, team.warp); stride < span; stride *= kMostMembers) {
    const Vals parts = shareAmong(kernel, std::min(span / stride, kMostMembers), stride, value);
    value = std::accumulate(parts.begin() + 1, parts.end(), parts[0], combine);
  }
  return value;
}

Scanned scanOver(BlockKernel& kernel, Team team, Val value, Val nothing, const Combiner& combine) {
  const int span = team.size * team.stride;
  Val before = nothing;
  for (int distance = team.stride; distance < std::min(span, team.warp); distance *= 2) {
    const Val other = exchange(kernel, value, distance);
    before = select((kernel.thread() & distance) > 0, combine(other, before), before);
    value = combine(value, other);
  }
  for (int stride = std::max(team.stride, team.warp); stride < span; stride *= kMostMembers) {
    const int members = std::min(span / stride, kMostMembers);
    const Vals parts = shareAmong(kernel, members, stride, value);
    const Val own = divideUnsigned(kernel.thread(), stride) & (members - 1);
    const Val within = before;
    value = parts[0];
    for (int member = 1; member < members; ++member) {
      before = select(equal(own, member), combine(value, within), before);
      value = combine(value, parts[member]);
    }
  }
  return {before, value};
}

}  // namespace planish::gpu
