// Turns one kernel function into SPIR-V, for Vulkan or for OpenCL.
//
// A vector becomes one id for each lane, since GPUs have scalar registers and SPIR-V's vectors end at four. A
// pointer is an integer: an address in global memory, or a byte's place in the one array of shared memory.
#pragma once

#include <mlir/Dialect/LLVMIR/LLVMDialect.h>
#include <mlir/Dialect/SCF/IR/SCF.h>

#include "targets/spirv/module.h"

namespace planish::spirv {

using Ids = std::vector<Id>;

// The one array that all kernels of a module use. Vulkan's validation would add up the sizes of several.
struct SharedArray {
  SharedArray(Module& module, mlir::ModuleOp functions, int bytes);

  Id variable = 0;
  int words = 1;  // in an element
};

class FunctionWriter {
 public:
  FunctionWriter(Module& module, SharedArray shared) : module_(module), shared_(shared) {}

  // Call once. On Vulkan the function's parameters are push constants.
  void writeKernel(mlir::LLVM::LLVMFuncOp function, int threads);

 private:
  // ---- write_function.cpp

  Id emit(Op op, Id type, const Operands& operands);
  // For an instruction that depends on its operands alone, and so need not be repeated.
  Id compute(Op op, Id type, const Operands& operands);
  void statement(Op op, const Operands& operands) { append(code_, op, operands); }
  Id u32(Word number) { return module_.integer(32, number.value); }

  Ids lanesOf(mlir::Value value);
  Id idOf(mlir::Value value) { return lanesOf(value)[0]; }
  Ids flatten(mlir::ValueRange values);
  Ids laneTypes(mlir::ValueRange values);
  void define(mlir::ValueRange values, llvm::ArrayRef<Id> lanes);

  Id begin(mlir::LLVM::LLVMFuncOp function);
  void startBlock(Id label);
  // Returns the lanes of its terminator's operands.
  Ids writeBlock(mlir::Block& block);
  void write(mlir::Operation& op);
  void writeCall(mlir::LLVM::CallIntrinsicOp call);
  Id readBuiltIn(spv::BuiltIn which, int lanes);
  Ids branch(Id condition, const Ids& types, const std::function<Ids()>& ifTrue,
             const std::function<Ids()>& ifFalse);
  // Both functions get the carried values, and `body` returns the next ones. It returns the last.
  Ids loop(const Ids& types, const Ids& initial, const std::function<Id(const Ids&)>& goesOn,
           const std::function<Ids(const Ids&)>& body);
  void writeFor(mlir::scf::ForOp op);
  void writeWhile(mlir::scf::WhileOp op);

  // ---- write_arithmetic.cpp

  // Nothing for an operation of another kind.
  std::optional<Ids> arithmetic(mlir::Operation& op);
  std::optional<Ids> rearrangement(mlir::Operation& op);
  Id scalar(mlir::Operation& op, Op instruction, Operands operands);
  Id resize(Id integer, int from, int to, bool isSigned);
  Ids mathematics(mlir::Operation& op, llvm::StringRef name);
  // The same bits, as lanes of another type.
  Ids regroup(const Ids& lanes, mlir::Type from, mlir::Type to);
  Id pack(Id element, llvm::ArrayRef<Id> lanes);
  Ids unpack(Id vector, Id element, int lanes);

  // ---- write_division.cpp

  Id divide(mlir::Operation& op, Op instruction, const Operands& operands);
  // The quotient and the remainder of unsigned 64-bit numbers.
  Ids divideWide(Id dividend, Id divisor);

  // ---- write_memory.cpp

  struct Place {
    Id address;
    int64_t displacement;
    bool isShared;
  };
  // How the elements of one access are cut into instructions.
  struct Pieces {
    mlir::Type element;
    int lanes;
    int count;
    int bytes() const { return lanes * bitsOf(element) / 8; }
  };

  std::optional<Ids> access(mlir::Operation& op);
  Ids offsetAddresses(mlir::LLVM::GEPOp op);
  Place placeOf(mlir::Value pointer, int lane = 0);
  Pieces piecesOf(const Place& place, mlir::Type element, int lanes, int64_t alignment) const;
  Id pointerTo(const Place& place, Id type);
  Operands accessOperands(const Place& place, int bytes) const;
  Ids load(Place place, mlir::Type element, int lanes, int64_t alignment);
  void store(Place place, mlir::Type element, const Ids& lanes, int64_t alignment);
  // Has `use` access one element for each lane that is on. With `loads` it returns that element.
  Ids eachActiveLane(mlir::Value pointers, mlir::Value mask, mlir::Type element, bool loads,
                     const std::function<Ids(Place, int lane)>& use);
  void accessMatrix(mlir::LLVM::CallIntrinsicOp call);
  void barrier();

  Module& module_;
  SharedArray shared_;
  mlir::Type word_;
  Words code_;
  Id label_ = 0;
  llvm::DenseMap<mlir::Value, Ids> values_;
  // What `compute` has made in each block that encloses the current one.
  std::vector<std::map<Operands, Id>> known_{1};
  std::set<Id> variables_;
};

}  // namespace planish::spirv
