// What a kernel calls for the instructions that only SPIR-V has.
#pragma once

#include <llvm/ADT/StringRef.h>

namespace planish::spirv::calls {

// These take nothing. All but the last two give a 32-bit number.
inline constexpr llvm::StringLiteral kThread = "spirv.thread";
inline constexpr llvm::StringLiteral kBlock = "spirv.block";
inline constexpr llvm::StringLiteral kSubgroup = "spirv.subgroup";
inline constexpr llvm::StringLiteral kLane = "spirv.lane";
inline constexpr llvm::StringLiteral kShared = "spirv.shared";
inline constexpr llvm::StringLiteral kBarrier = "spirv.barrier";

// (word, distance)
inline constexpr llvm::StringLiteral kShuffle = "spirv.shuffle";

// A matrix lies in shared memory, with `pitch` chunks from one row, or one column, to the next.
// (address, pitch, isByColumns)
inline constexpr llvm::StringLiteral kLoadMatrix = "spirv.matrix.load";
// (address, pitch, isByColumns, matrix)
inline constexpr llvm::StringLiteral kStoreMatrix = "spirv.matrix.store";
// (left, right, sums)
inline constexpr llvm::StringLiteral kMultiplyMatrices = "spirv.matrix.multiply";

}  // namespace planish::spirv::calls
