#include "targets/spirv/module.h"

#include <mlir/IR/TypeUtilities.h>

#include "planish/error.h"
#include "targets/gpu/plan.h"

namespace planish::spirv {
namespace {

using spv::Capability;

// Vulkan 1.2 takes SPIR-V 1.5, and every OpenCL that takes any takes 1.0.
constexpr uint32_t kVulkanVersion = 0x10500;
constexpr uint32_t kOpenClVersion = 0x10000;

Operands withText(Operands operands, const std::string& text) {
  Words words(text.size() / 4 + 1);
  llvm::copy(text, reinterpret_cast<char*>(words.data()));
  llvm::append_range(operands, words);
  return operands;
}

}  // namespace

void append(Words& words, Op op, const Operands& operands) {
  words.push_back((operands.size() + 1) << spv::WordCountShift | static_cast<uint32_t>(op));
  for (const Word operand : operands) words.push_back(operand.value);
}

int bitsOf(mlir::Type type) {
  type = mlir::getElementTypeOrSelf(type);
  if (const auto pointer = mlir::dyn_cast<mlir::LLVM::LLVMPointerType>(type))
    return pointer.getAddressSpace() == gpu::kSharedSpace ? 32 : 64;
  return static_cast<int>(type.getIntOrFloatBitWidth());
}

Module::Module(const Profile& profile, std::string owner, bool usesMatrices)
    : profile_(profile), owner_(std::move(owner)), usesMatrices_(usesMatrices) {
  if (profile.isOpenCl())
    capabilities_ = {Capability::Addresses, Capability::Kernel, Capability::Int64};
  else
    capabilities_ = {Capability::Shader, Capability::Int64, Capability::PhysicalStorageBufferAddresses};
  if (!usesMatrices) return;
  capabilities_.insert({khr::kMatrixCapability, Capability::VulkanMemoryModel});
  need(toText(feature::kMatrix, "=", feature::valueOf(profile.features, feature::kMatrix)));
}

void Module::need(const std::string& feature) {
  if (!profile_.has(feature))
    fail(owner_, owner_.empty() ? "" : ": ", "this needs ", feature, ", which the target '", profile_.name,
         "' lacks");
  features_.insert(feature);
}

Id Module::declare(Op op, const Operands& operands, Id type) {
  Operands key{op, type};
  llvm::append_range(key, operands);
  const auto [entry, isNew] = declared_.try_emplace(key, next_);
  if (!isNew) return entry->second;
  Operands all = type != 0 ? Operands{type, newId()} : Operands{newId()};
  llvm::append_range(all, operands);
  append(declarations_, op, all);
  return entry->second;
}

Id Module::integerType(int bits) {
  if (bits == 1) return declare(Op::OpTypeBool, {});
  if (bits < 32) {
    need(bits == 8 ? feature::kInt8 : feature::kInt16);
    enable(bits == 8 ? Capability::Int8 : Capability::Int16);
    if (!profile_.isOpenCl())
      enable(bits == 8 ? Capability::StorageBuffer8BitAccess : Capability::StorageBuffer16BitAccess);
  }
  return declare(Op::OpTypeInt, {bits, 0});
}

Id Module::floatType(int bits) {
  if (bits == 16 && (profile_.isOpenCl() || !profile_.has(feature::kFloat16))) return integerType(16);
  if (bits != 32) {
    need(bits == 16 ? feature::kFloat16 : feature::kFloat64);
    enable(bits == 16 ? Capability::Float16 : Capability::Float64);
  }
  if (bits == 16) enable(Capability::StorageBuffer16BitAccess);
  floatWidths_.insert(bits);
  return declare(Op::OpTypeFloat, {bits});
}

Id Module::typeOf(mlir::Type type) {
  if (const auto matrix = mlir::dyn_cast<mlir::LLVM::LLVMTargetExtType>(type)) {
    Operands operands{typeOf(matrix.getTypeParams()[0]), integer(32, static_cast<int>(spv::Scope::Subgroup))};
    for (const unsigned parameter : matrix.getIntParams()) operands.emplace_back(integer(32, parameter));
    return declare(khr::kMatrixType, operands);
  }
  return mlir::getElementTypeOrSelf(type).isFloat() ? floatType(bitsOf(type)) : integerType(bitsOf(type));
}

Id Module::vectorType(Id element, int lanes) {
  return lanes == 1 ? element : declare(Op::OpTypeVector, {element, lanes});
}

Id Module::pointerType(spv::StorageClass storage, Id pointee) {
  return declare(Op::OpTypePointer, {storage, pointee});
}

Id Module::integer(int bits, uint64_t value) {
  const Id type = integerType(bits);
  if (bits == 1) return declare((value & 1) != 0 ? Op::OpConstantTrue : Op::OpConstantFalse, {}, type);
  if (bits == 64) return declare(Op::OpConstant, {value, value >> 32}, type);
  return declare(Op::OpConstant, {value & llvm::maxUIntN(bits)}, type);
}

Id Module::constant(mlir::Type type, uint64_t bits) {
  if (!mlir::getElementTypeOrSelf(type).isFloat()) return integer(bitsOf(type), bits);
  return declare(Op::OpConstant, bitsOf(type) == 64 ? Operands{bits, bits >> 32} : Operands{bits},
                 typeOf(type));
}

Id Module::variable(spv::StorageClass storage, Id pointee) {
  const Id type = pointerType(storage, pointee);
  const Id id = newId();
  append(declarations_, Op::OpVariable, {type, id, storage});
  return id;
}

Id Module::block(const std::vector<std::pair<Id, int>>& members) {
  Operands types;
  for (const auto& [type, offset] : members) types.emplace_back(type);
  const Id unseen = next_;
  const Id id = declare(Op::OpTypeStruct, types);
  if (id != unseen) return id;
  decorate({id, spv::Decoration::Block});
  for (const auto [number, member] : llvm::enumerate(members))
    append(decorations_, Op::OpMemberDecorate, {id, number, spv::Decoration::Offset, member.second});
  return id;
}

Id Module::builtIn(spv::BuiltIn which, Id type) {
  Id& id = declared_[{Op::OpVariable, which}];
  if (id != 0) return id;
  id = variable(spv::StorageClass::Input, type);
  decorate({id, spv::Decoration::BuiltIn, which});
  return id;
}

void Module::addKernel(const std::string& symbol, Id function, int threads, const std::set<Id>& variables,
                       const Words& code) {
  const auto model = profile_.isOpenCl() ? spv::ExecutionModel::Kernel : spv::ExecutionModel::GLCompute;
  Operands entry = withText({model, function}, symbol);
  llvm::append_range(entry, variables);
  append(entryPoints_, Op::OpEntryPoint, entry);
  append(modes_, Op::OpExecutionMode, {function, spv::ExecutionMode::LocalSize, threads, 1, 1});
  kernels_.push_back(function);
  llvm::append_range(code_, code);
}

// Without these, Vulkan may assume that no number is NaN or infinite, flush, and round toward zero.
void Module::addFloatModes(Words& modes) {
  for (const int bits : floatWidths_) {
    const auto add = [&](Capability capability, spv::ExecutionMode mode) {
      enable(capability);
      for (const Id kernel : kernels_) append(modes, Op::OpExecutionMode, {kernel, mode, bits});
    };
    add(Capability::SignedZeroInfNanPreserve, spv::ExecutionMode::SignedZeroInfNanPreserve);
    if (profile_.has(feature::kRounding)) {
      need(feature::kRounding);
      add(Capability::RoundingModeRTE, spv::ExecutionMode::RoundingModeRTE);
    }
    if (const std::string subnormals = toText(feature::kSubnormals, bits); profile_.has(subnormals)) {
      need(subnormals);
      add(Capability::DenormPreserve, spv::ExecutionMode::DenormPreserve);
    }
  }
}

Words Module::finish() {
  const bool isOpenCl = profile_.isOpenCl();
  Words modes = modes_;
  if (!isOpenCl) addFloatModes(modes);
  Words words{spv::MagicNumber, isOpenCl ? kOpenClVersion : kVulkanVersion, 0, next_, 0};
  for (const Capability capability : capabilities_) append(words, Op::OpCapability, {capability});
  if (usesMatrices_) append(words, Op::OpExtension, withText({}, "SPV_KHR_cooperative_matrix"));
  append(words, Op::OpExtInstImport, withText({mathematics_}, isOpenCl ? "OpenCL.std" : "GLSL.std.450"));
  append(words, Op::OpMemoryModel,
         isOpenCl ? Operands{spv::AddressingModel::Physical64, spv::MemoryModel::OpenCL}
                  : Operands{spv::AddressingModel::PhysicalStorageBuffer64,
                             usesMatrices_ ? spv::MemoryModel::Vulkan : spv::MemoryModel::GLSL450});
  for (const Words* section : {&entryPoints_, &modes, &decorations_, &declarations_, &code_})
    llvm::append_range(words, *section);
  return words;
}

}  // namespace planish::spirv
