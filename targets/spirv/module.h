// A SPIR-V module under construction: its ids, its types and constants, and what it needs of the device.
#pragma once

#include <mlir/IR/BuiltinTypes.h>

#include <map>
#include <set>
#include <spirv/unified1/spirv.hpp11>

#include "targets/spirv/profile.h"
#include "targets/spirv/tools.h"

namespace planish::spirv {

using Id = uint32_t;
using spv::Op;

// An operand of an instruction.
struct Word {
  template <class Number>
    requires std::is_integral_v<Number> || std::is_enum_v<Number>
  Word(Number number) : value(static_cast<uint32_t>(number)) {}  // NOLINT(*-explicit-*)

  auto operator<=>(const Word&) const = default;

  uint32_t value;
};
using Operands = std::vector<Word>;

// SPV_KHR_cooperative_matrix, which is newer than Debian's headers.
namespace khr {
// NOLINTBEGIN(*EnumCastOutOfRange)
inline constexpr auto kMatrixCapability = spv::Capability{6022};
inline constexpr auto kMatrixType = Op{4456};
inline constexpr auto kMatrixLoad = Op{4457};
inline constexpr auto kMatrixStore = Op{4458};
inline constexpr auto kMatrixMultiplyAdd = Op{4459};
// NOLINTEND(*EnumCastOutOfRange)
}  // namespace khr

void append(Words& words, Op op, const Operands& operands);

class Module {
 public:
  // `owner` names the model's node, for when the device lacks something.
  Module(const Profile& profile, std::string owner, bool usesMatrices);

  const Profile& profile() const { return profile_; }
  // Matrices need Vulkan's memory model, in which shared memory must be marked as such.
  bool usesMatrices() const { return usesMatrices_; }
  Id newId() { return next_++; }

  // A type, or with `type` a constant, made once.
  Id declare(Op op, const Operands& operands, Id type = 0);
  Id integerType(int bits);
  // Of a scalar, a matrix, or a vector's element. A pointer is an integer, and so is a float16 on a device
  // that lacks them.
  Id typeOf(mlir::Type type);
  Id vectorType(Id element, int lanes);
  Id pointerType(spv::StorageClass storage, Id pointee);
  Id integer(int bits, uint64_t value);
  Id constant(mlir::Type type, uint64_t bits);
  Id variable(spv::StorageClass storage, Id pointee);
  // A struct of these types at these offsets.
  Id block(const std::vector<std::pair<Id, int>>& members);
  Id builtIn(spv::BuiltIn which, Id type);
  Id mathematics() const { return mathematics_; }

  void decorate(const Operands& operands) { append(decorations_, Op::OpDecorate, operands); }
  void enable(spv::Capability capability) { capabilities_.insert(capability); }
  void addKernel(const std::string& symbol, Id function, int threads, const std::set<Id>& variables,
                 const Words& code);

  const std::set<std::string>& features() const { return features_; }
  Words finish();

 private:
  Id floatType(int bits);
  void need(const std::string& feature);
  void addFloatModes(Words& modes);

  const Profile& profile_;
  std::string owner_;
  bool usesMatrices_;
  Id next_ = 1;
  Id mathematics_ = newId();
  std::set<spv::Capability> capabilities_;
  std::set<std::string> features_;
  std::set<int> floatWidths_{32};
  std::map<Operands, Id> declared_;
  std::vector<Id> kernels_;
  Words entryPoints_;
  Words modes_;
  Words decorations_;
  Words declarations_;
  Words code_;
};

// Of a scalar, or of a vector's element.
int bitsOf(mlir::Type type);

}  // namespace planish::spirv
