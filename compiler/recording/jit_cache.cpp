// Finds the program for a call, and decides what to record and compile when there is none.
#include <atomic>

#include "compiler/recording/recording.h"

namespace planish {
namespace {

// A function that needs its sizes as numbers has a recording for each shape. The oldest then make room.
constexpr size_t kMostKept = 128;

// All that calls must share to share a recording.
class Signature {
 public:
  Signature(std::span<const JitArgument> arguments, Device device) : device_(device) {
    llvm::transform(arguments, std::back_inserter(kinds_), kindOf);
  }
  bool matches(std::span<const JitArgument> arguments, Device device) const {
    return device == device_ && std::ranges::equal(kinds_, arguments, {}, {}, kindOf);
  }

 private:
  using Kind = std::tuple<DType, size_t, bool>;
  static Kind kindOf(const JitArgument& argument) {
    return {argument.view.dtype, argument.view.shape.size(), argument.isWeak};
  }

  std::vector<Kind> kinds_;
  Device device_;
};

struct Variant : JitCache::Entry {
  Signature signature;
  SizePattern pattern;
  // Those of the recording's that the pattern does not settle.
  std::vector<ir::Expr> conditions;
};
using Variants = std::vector<std::shared_ptr<const Variant>>;

}  // namespace

class JitCache::Impl {
 public:
  Impl(CompileOptions options, LoadOptions loadOptions)
      : options_(std::move(options)), loadOptions_(std::move(loadOptions)) {}

  // The oldest match wins, so that a shape keeps its program and its bits.
  std::shared_ptr<const Entry> find(std::span<const JitArgument> arguments) const {
    const Device device = deviceFor(arguments);
    const std::shared_ptr<const Variants> variants = current();
    for (const auto& variant : *variants)
      if (variant->signature.matches(arguments, device) && variant->pattern.matches(arguments) &&
          (variant->conditions.empty() ||
           variant->recording.impl().satisfies(variant->conditions, axisSizesOf(arguments))))
        return variant;
    return nullptr;
  }

  std::shared_ptr<const Entry> findOrCompile(std::span<const JitArgument> arguments, const JitBody& body) {
    const std::scoped_lock lock(mutex_);
    if (auto found = find(arguments)) return found;
    LoadOptions loadOptions = loadOptions_;
    loadOptions.device = deviceFor(arguments);
    const AxisSizes sizes = axisSizesOf(arguments);

    Variants variants = *current();
    std::optional<Recording> recording;
    SizePattern pattern = SizePattern().widened(sizes);
    std::vector<bool> isSymbolic(sizes.size(), Recording::Impl::startsSymbolic(sizes));
    for (const auto& earlier : variants) {
      if (!earlier->signature.matches(arguments, *loadOptions.device)) continue;
      const SizePattern both = earlier->pattern.widened(sizes);
      for (const auto [axis, entry] : llvm::enumerate(both.entries()))
        isSymbolic[axis] = isSymbolic[axis] || entry < 0;
      if (!earlier->recording.impl().accepts(sizes)) continue;
      recording = earlier->recording;
      pattern = both;
    }
    if (!recording) {
      recording.emplace(Recording::Impl::record(body, arguments, isSymbolic));
      ++recordCount;
    }

    const Recording::Impl& recorded = recording->impl();
    const ir::Shape symbols = recorded.symbolsFor(pattern);
    std::vector<ir::Expr> conditions;
    for (const ir::Expr& condition : recorded.conditions())
      if (const ir::Expr rest = condition.withSymbols(symbols); rest != 0) conditions.push_back(rest);
    const auto variant = std::make_shared<const Variant>(
        Entry{compileAndLoad(recorded.source(symbols, sizes), options_, loadOptions), *recording},
        Signature(arguments, *loadOptions.device), recorded.narrowed(pattern), conditions);
    ++compileCount;
    if (variants.size() == kMostKept) variants.erase(variants.begin());
    variants.push_back(variant);
    auto latest = std::make_shared<const Variants>(std::move(variants));
    const std::scoped_lock swapping(variantsMutex_);
    variants_.swap(latest);
    return variant;
  }

  std::atomic<int64_t> recordCount = 0;
  std::atomic<int64_t> compileCount = 0;

 private:
  std::shared_ptr<const Variants> current() const {
    const std::scoped_lock lock(variantsMutex_);
    return variants_;
  }

  Device deviceFor(std::span<const JitArgument> arguments) const {
    if (loadOptions_.device) return *loadOptions_.device;
    for (const JitArgument& argument : arguments)
      if (!argument.view.device.isHost()) return argument.view.device;
    return {};
  }

  CompileOptions options_;
  LoadOptions loadOptions_;
  // Reading an atomic shared_ptr of GCC 12 is not ordered before a later store.
  mutable std::mutex variantsMutex_;
  std::shared_ptr<const Variants> variants_ = std::make_shared<const Variants>();
  std::recursive_mutex mutex_;
};

JitCache::JitCache(CompileOptions options, LoadOptions loadOptions)
    : impl_(std::make_shared<Impl>(std::move(options), std::move(loadOptions))) {}

std::shared_ptr<const JitCache::Entry> JitCache::find(std::span<const JitArgument> arguments) const {
  return impl_->find(arguments);
}

std::shared_ptr<const JitCache::Entry> JitCache::findOrCompile(std::span<const JitArgument> arguments,
                                                               const JitBody& body) const {
  return impl_->findOrCompile(arguments, body);
}

int64_t JitCache::recordCount() const { return impl_->recordCount; }

int64_t JitCache::compileCount() const { return impl_->compileCount; }

}  // namespace planish
