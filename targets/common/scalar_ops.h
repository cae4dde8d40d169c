// What each scalar operation and each conversion means, for every target. Values are in their compute types.
#pragma once

#include "ir/dialects.h"
#include "targets/common/code.h"

namespace planish::codegen {

// Any operation but a cast, on operands of `dtype`. An integer division by zero gives 0; the caller reports
// it.
Val applyScalarOp(ir::ScalarOp function, DType dtype, const Vals& operands);
Val cast(Val x, DType from, DType to);
Val combine(ir::Reduction reduction, DType dtype, Val a, Val b);
Val identityOf(Code& code, ir::Reduction reduction, DType dtype);
Val constantOf(Code& code, mlir::TypedAttr number, DType dtype);

// Between the type that `storage` has in memory and its compute type.
Val fromStorage(Val stored, DType storage);
Val toStorage(Val x, DType storage);

}  // namespace planish::codegen
