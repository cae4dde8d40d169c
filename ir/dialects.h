// The graph and kernel dialects. dialects.td defines and describes their operations.
#pragma once

#include <mlir/Bytecode/BytecodeOpInterface.h>
#include <mlir/IR/Builders.h>
#include <mlir/IR/BuiltinOps.h>
#include <mlir/IR/OpImplementation.h>
#include <mlir/Interfaces/SideEffectInterfaces.h>

#include "ir/expr.h"
#include "ir/layout.h"
#include "planish/dtype.h"

#include "generated/enums.h.inc"
#include "generated/graph_dialect.h.inc"
#include "generated/kernel_dialect.h.inc"
#define GET_TYPEDEF_CLASSES
#include "generated/types.h.inc"
#define GET_ATTRDEF_CLASSES
#include "generated/attributes.h.inc"
#define GET_OP_CLASSES
#include "generated/ops.h.inc"

namespace planish::ir {

inline TensorType typeOf(mlir::Value value) { return mlir::cast<TensorType>(value.getType()); }
inline const Shape& shapeOf(mlir::Value value) { return typeOf(value).shape(); }
inline DType dtypeOf(mlir::Value value) { return typeOf(value).dtype(); }

// The model's node that `op` came from, as in "node '/layer/MatMul' (MatMul)". Empty if unknown.
std::string nodeOf(mlir::Operation* op);

}  // namespace planish::ir
