#include "targets/gpu/team.h"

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

Val combineInShared(BlockKernel& kernel, int members, int stride, Val value, const Combiner& combine) {
  const int lanes = value.lanes();
  const mlir::Type stored = value.bits() < 32 ? kernel.integerType(32) : value.elementType();
  const auto slotOf = [&](Val thread) { return kernel.shared(stored, 0).advance(thread * lanes, lanes); };
  slotOf(kernel.thread()).store(convertUnsigned(value, stored));
  kernel.barrier();
  const Pointer first = slotOf(kernel.thread() & ~((members - 1) * stride));
  Val total;
  for (int member = 0; member < members; ++member) {
    const Val part = convert((first + member * stride * lanes).load(lanes), value.elementType());
    total = total ? combine(total, part) : part;
  }
  kernel.barrier();
  return total;
}

}  // namespace

Val combineOver(BlockKernel& kernel, Team team, Val value, const Combiner& combine) {
  const int span = team.size * team.stride;
  for (int distance = team.stride; distance < std::min(span, team.warp); distance *= 2)
    value = combine(value, exchange(kernel, value, distance));
  for (int stride = std::max(team.stride, team.warp); stride < span; stride *= kMostMembers)
    value = combineInShared(kernel, std::min(span / stride, kMostMembers), stride, value, combine);
  return value;
}

}  // namespace planish::gpu
