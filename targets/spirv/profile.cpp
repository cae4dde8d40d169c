#include "targets/spirv/profile.h"

#include <llvm/ADT/StringExtras.h>
#include <llvm/Support/Regex.h>

#include "planish/text.h"
#include "runtime/backends.h"

namespace planish::spirv {
namespace {

struct Named {
  std::string_view name;
  llvm::StringRef features;
};

constexpr std::array<Named, 7> kProfiles{{
    {"vulkan:portable", "int8 int16 threads=256 shared=16384 processors=16"},
    {"vulkan:desktop", "int8 int16 float16 rounding threads=512 shared=32768 processors=48"},
    {"vulkan:nvidia",
     "int8 int16 float16 float64 rounding subgroup=32 matrix=16x16x16 threads=1024 shared=49152 "
     "processors=108"},
    {"vulkan:rdna3",
     "int8 int16 float16 float64 rounding subgroup=32 matrix=16x16x16 threads=1024 shared=32768 "
     "processors=60"},
    {"opencl:portable", "int8 int16 threads=256 shared=32768 processors=32"},
    {"opencl:nvidia", "ptx int8 int16 float16 float64 subgroup=32 threads=256 shared=49152 processors=108"},
    {"metal:portable", "int8 int16 float16 threads=256 shared=32768 processors=16"},
}};

// Of the features that can be added.
constexpr const char* kFeaturePattern =
    "^(int8|int16|float16|float64|rounding|subnormals(16|32|64)|subgroup=(4|8|16|32|64)|"
    "matrix=(8|16)x(8|16)x(8|16)|threads=(128|256|512|1024)|shared=[0-9]{5,6}|processors=[1-9][0-9]{0,3})$";
constexpr int kLeastSharedBytes = 16384;

std::vector<std::string> featuresOf(const std::string& base) {
  const auto named = std::ranges::find(kProfiles, base, &Named::name);
  if (named != kProfiles.end()) {
    std::vector<std::string> words;
    for (const llvm::StringRef word : llvm::split(named->features, ' ')) words.push_back(word.str());
    return words;
  }
  const size_t colon = base.find(':');
  if (colon == std::string::npos) {
    const std::vector<DeviceInfo> here = devicesOf(Device::parse(base).kind);
    return here.empty() ? featuresOf(base + ":portable") : here[0].features;
  }
  if (!llvm::isDigit(base.c_str()[colon + 1]))
    fail("unknown target '", base, "'. After the colon comes a device's number, or the name is one of ",
         joined(kProfiles, &Named::name));
  return describe(Device::parse(base)).features;
}

void change(Profile& profile, bool adds, const std::string& feature) {
  if (adds && !llvm::Regex(kFeaturePattern).match(feature))
    fail("the target '", profile.name, "' cannot add '", feature,
         "': docs/spirv.md lists the features and their values");
  const bool had = profile.drop(feature);
  if (adds)
    profile.features.push_back(feature);
  else if (!had)
    fail("the target '", profile.name, "' has no '", feature, "' to drop. It has ", joined(profile.features));
}

}  // namespace

Profile::Profile(const std::string& target) : name(target) {
  size_t end = target.find_first_of("+-");
  const std::string base = target.substr(0, end);
  device = Device::parse(base.substr(0, base.find(':'))).kind;
  features = featuresOf(base);
  while (end != std::string::npos) {
    const size_t sign = std::exchange(end, target.find_first_of("+-", end + 1));
    change(*this, target[sign] == '+', target.substr(sign + 1, end - sign - 1));
  }
  const gpu::Hardware limits = hardware();
  if (limits.sharedBytes < kLeastSharedBytes || limits.mostThreads < 128 || limits.multiprocessors < 1)
    fail("the target '", name, "' needs at least shared=", kLeastSharedBytes,
         ", threads=128 and processors=1");
  if (has(feature::kPtx) && !(has(feature::kInt8) && has(feature::kInt16) && has(feature::kFloat64)))
    fail("the target '", name, "' cannot drop a type, since PTX has them all");
  if (isOpenCl() && subgroup() != 0 && !(has(feature::kPtx) && subgroup() == gpu::kWarp))
    fail("the target '", name, "' cannot change 'subgroup', which OpenCL has only with PTX");
}

bool Profile::drop(const std::string& feature) {
  const auto keyOf = [](const std::string& word) { return word.substr(0, word.find('=')); };
  return std::erase_if(features, [&](const std::string& had) { return keyOf(had) == keyOf(feature); }) > 0;
}

bool Profile::has(const std::string& feature) const { return llvm::is_contained(features, feature); }

std::optional<MatrixShape> Profile::matrix() const {
  llvm::SmallVector<llvm::StringRef> sides;
  const std::string text = feature::valueOf(features, feature::kMatrix);
  if (text.empty() || subgroup() == 0 || device != DeviceKind::vulkan || !has(feature::kFloat16))
    return std::nullopt;
  llvm::SplitString(text, sides, "x");
  return MatrixShape{std::stoi(sides[0].str()), std::stoi(sides[1].str()), std::stoi(sides[2].str())};
}

gpu::Hardware Profile::hardware() const {
  gpu::Hardware described{.multiprocessors = feature::numberOf(features, feature::kProcessors),
                          .sharedBytes = feature::numberOf(features, feature::kShared),
                          .warp = std::max(subgroup(), 1)};
  described.largestBlock = std::min<int>(
      described.largestBlock, llvm::bit_floor<unsigned>(feature::numberOf(features, feature::kThreads)));
  described.mostThreads = std::min(described.mostThreads, described.largestBlock);
  // SPIRV-Cross cannot translate one at a buffer's address.
  described.hasGlobalAtomics = device != DeviceKind::metal;
  return described;
}

}  // namespace planish::spirv
