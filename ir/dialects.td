// The graph dialect, which says what to compute, and the kernel dialect, which says what runs together.
include "mlir/IR/AttrTypeBase.td"
include "mlir/IR/BuiltinAttributeInterfaces.td"
include "mlir/IR/EnumAttr.td"
include "mlir/IR/OpBase.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

def GraphDialect : Dialect {
  let name = "graph";
  let cppNamespace = "::planish::ir";
  let useDefaultTypePrinterParser = 1;
  let useDefaultAttributePrinterParser = 1;
}

def KernelDialect : Dialect {
  let name = "kernel";
  let cppNamespace = "::planish::ir";
}

def Tensor : TypeDef<GraphDialect, "Tensor"> {
  let mnemonic = "tensor";
  let summary = "a shape and an element type, and how the tensor is stored if it ever is";
  let parameters = (ins "Shape":$dimensions, "DType":$dtype, "DType":$storage, "Layout":$layout);
  let hasCustomAssemblyFormat = 1;
  let genAccessors = 0;
  let extraClassDeclaration = [{
    static TensorType get(mlir::MLIRContext* context, const Shape& shape, DType dtype) {
      return get(context, shape, dtype, dtype, Layout());
    }
    const Shape& shape() const;
    DType dtype() const;
    DType storage() const;
    const Layout& layout() const;
    size_t rank() const { return shape().size(); }
    Expr elements() const { return product(shape()); }
    Expr storedElements() const { return product(layout().physicalShape(shape())); }
    Expr storedBytes() const { return storedElements() * byteWidth(storage()); }
    TensorType withLayout(const Layout& to) const { return get(getContext(), shape(), dtype(), storage(), to); }
    TensorType withStorage(DType to) const { return get(getContext(), shape(), dtype(), to, layout()); }
  }];
}

def Exprs : AttrDef<GraphDialect, "Exprs"> {
  let mnemonic = "exprs";
  let summary = "expressions over sizes, and over the result's coordinates i0, i1, ...";
  let parameters = (ins "Shape":$items);
  let hasCustomAssemblyFormat = 1;
  let genAccessors = 0;
  let extraClassDeclaration = [{ const std::vector<Expr>& value() const; }];
  let returnType = "const std::vector<::planish::ir::Expr>&";
  let convertFromStorage = "$_self.value()";
  let constBuilderCall = "::planish::ir::ExprsAttr::get($_builder.getContext(), $0)";
}

class Enum<string name, list<string> names>
    : I32EnumAttr<name, "", !foreach(i, !range(names), I32EnumAttrCase<names[i], i>)> {
  let cppNamespace = "::planish::ir";
}

// div truncates integers; rem takes the dividend's sign and mod the divisor's. minimum and maximum keep NaN.
// round goes to even. The bit operations are logical on bool. gelu is the exact form and geluTanh the
// approximate one. select takes (condition, ifTrue, ifFalse). cast converts to the result's type, and bitcast
// keeps the bits.
def ScalarOp : Enum<"ScalarOp", [
  "add", "sub", "mul", "div", "rem", "mod", "pow", "minimum", "maximum",
  "bitAnd", "bitOr", "bitXor", "shiftLeft", "shiftRight",
  "equal", "less", "lessEqual",
  "neg", "abs", "bitNot", "floor", "ceil", "round", "sqrt", "exp", "expm1", "log", "log1p",
  "sin", "cos", "atan", "tanh", "erf", "sigmoid", "gelu", "geluTanh",
  "select", "cast", "bitcast"]>;

def Reduction : Enum<"Reduction", ["sum", "product", "minimum", "maximum"]>;

class GraphOp<string mnemonic, list<Trait> traits = []> : Op<GraphDialect, mnemonic, traits # [Pure]> {
  let results = (outs Tensor:$result);
}

// ---- Where values come from and go to

def InputOp : Op<GraphDialect, "input"> {
  let arguments = (ins I64Attr:$position);
  let results = (outs Tensor:$result);
  let assemblyFormat = "$position attr-dict `:` type($result)";
}

def OutputOp : Op<GraphDialect, "output"> {
  let arguments = (ins Tensor:$source, I64Attr:$position);
  let assemblyFormat = "$position `,` $source attr-dict `:` type($source)";
}

def ConstantOp : GraphOp<"constant"> {
  let summary = "bytes that the graph's ConstantPool holds";
  let arguments = (ins I64Attr:$id);
  let assemblyFormat = "$id attr-dict `:` type($result)";
}

def SplatOp : GraphOp<"splat"> {
  let summary = "one number everywhere: an f64 attribute for floats, else an i64";
  let arguments = (ins TypedAttrInterface:$value);
  let assemblyFormat = "`(` $value `)` attr-dict `:` type($result)";
}

def ElementsOp : GraphOp<"elements"> {
  let summary = "a small integer or bool tensor with its elements listed, as shape arithmetic makes them";
  let arguments = (ins Exprs:$elements);
  let assemblyFormat = "$elements attr-dict `:` type($result)";
}

def IotaOp : GraphOp<"iota"> {
  let summary = "each element is one expression of its coordinates";
  let arguments = (ins Exprs:$formula);
  let assemblyFormat = "$formula attr-dict `:` type($result)";
}

def EntropyOp : Op<GraphDialect, "entropy"> {
  let summary = "a uint64 scalar that differs each time it runs, to start random numbers from";
  let results = (outs Res<Tensor, "", [MemAlloc]>:$result);
  let assemblyFormat = "attr-dict `:` type($result)";
}

// ---- Index arithmetic

class UnaryOp<string mnemonic, dag attributes = (ins), string format = ""> : GraphOp<mnemonic> {
  let arguments = !con((ins Tensor:$source), attributes);
  let assemblyFormat = "$source " # format # " attr-dict `:` type($source) `->` type($result)";
}

def ReshapeOp : UnaryOp<"reshape">;

def TransposeOp : UnaryOp<"transpose", (ins DenseI32ArrayAttr:$permutation), "$permutation"> {
  let summary = "axis i of the result is axis permutation[i] of the source";
}

def ViewOp : UnaryOp<"view", (ins Exprs:$coordinates), "$coordinates"> {
  let summary = "reads the source at these coordinates, which are in range: broadcasts, slices and windows";
}

def PadOp : UnaryOp<"pad", (ins Exprs:$before, TypedAttrInterface:$fill), "$before `(` $fill `)`"> {
  let summary = "shifts the source by `before` and fills what it does not cover";
}

def ConcatOp : GraphOp<"concat"> {
  let arguments = (ins Variadic<Tensor>:$parts, I64Attr:$axis);
  let assemblyFormat = "$parts `axis` $axis attr-dict `:` functional-type($parts, $result)";
}

def GatherOp : GraphOp<"gather"> {
  let summary = "a view whose coordinate along axes[j] is the element of indices[j], shaped like the result";
  let description = [{ A negative index counts from the end. One out of range is an error. }];
  let arguments = (ins Tensor:$source, Variadic<Tensor>:$indices, DenseI32ArrayAttr:$axes, Exprs:$coordinates);
  let assemblyFormat = "operands $coordinates `axes` $axes attr-dict `:` functional-type(operands, $result)";
}

def CopyOp : UnaryOp<"copy"> {
  let summary = "stores the source as its result's type says, with zeros in the layout's padding";
}

// ---- Arithmetic

def MapOp : GraphOp<"map"> {
  let summary = "a scalar operation over tensors of one shape";
  let arguments = (ins ScalarOp:$function, Variadic<Tensor>:$arguments);
  let assemblyFormat = "$function $arguments attr-dict `:` functional-type($arguments, $result)";
}

def ReduceOp : GraphOp<"reduce"> {
  let summary = "combines along the trailing axes that the result lacks";
  let arguments = (ins Reduction:$reduction, Tensor:$source);
  let assemblyFormat = "$reduction $source attr-dict `:` type($source) `->` type($result)";
}

def ContractionOp : GraphOp<"contraction"> {
  let summary = "[B, M, K] times [B, K, N]; `precision` names a type that the operands may be rounded to";
  let arguments = (ins Tensor:$lhs, Tensor:$rhs, OptionalAttr<StrAttr>:$precision);
  let assemblyFormat = "operands attr-dict `:` functional-type(operands, $result)";
}

def ConvolutionOp : GraphOp<"convolution"> {
  let summary = "[N, C, spatial...] with [O, C / groups, window...]; the source is already padded";
  let arguments = (ins Tensor:$source, Tensor:$filter, DenseI64ArrayAttr:$strides,
                       DenseI64ArrayAttr:$dilations, I64Attr:$groups);
  let assemblyFormat = "operands attr-dict `:` functional-type(operands, $result)";
}

// ---- Work that goes step by step along the last axis. Lines along that axis are independent.

def ScanOp : GraphOp<"scan"> {
  let summary = "running totals, each with its own element; a `logarithmic` sum is of, and gives, logarithms";
  let arguments = (ins Reduction:$reduction, Tensor:$source, UnitAttr:$logarithmic);
  let assemblyFormat = "$reduction $source attr-dict `:` type($source) `->` type($result)";
}

def SortOp : UnaryOp<"sort", (ins UnitAttr:$descending)> {
  let summary = "the positions of as many elements as the result holds, in stable order; NaN is the largest";
}

def ScatterOp : GraphOp<"scatter"> {
  let summary = "the source with each update in turn put, or combined, at its position, which is in range";
  let arguments = (ins Tensor:$source, Tensor:$positions, Tensor:$updates, OptionalAttr<Reduction>:$reduction);
  let assemblyFormat = "($reduction^)? `(` operands `)` attr-dict `:` functional-type(operands, $result)";
}

// ---- Composites. ir/composites.h has their decompositions.

def SoftmaxOp : UnaryOp<"softmax"> {
  let summary = "along the last axis";
}

def NormalizeOp : UnaryOp<"normalize", (ins F64Attr:$epsilon, UnitAttr:$centered)> {
  let summary = "x / sqrt(mean(x * x) + epsilon) along the last axis, after taking off the mean if centered";
}

def AttentionOp : GraphOp<"attention"> {
  let summary = "softmax(scale * query * transpose(key) + bias) * value";
  let description = [{
    The query is [B, H, Q, D], the key [B, H, K, D], the value [B, H, K, E] and the bias [B, H, Q, K].
    A row whose scores are all -inf gives NaN. With `zero_nan_rows`, a row whose softmax is NaN gives zeros.
    The masks are the bias, if any, and then perhaps its summary: see passes::summarizeBias.
  }];
  let extraClassDeclaration = [{
    mlir::Value getBias() { return getMasks().empty() ? mlir::Value() : getMasks()[0]; }
    mlir::Value getBiasSummary() { return getMasks().size() < 2 ? mlir::Value() : getMasks()[1]; }
  }];
  let arguments = (ins Tensor:$query, Tensor:$key, Tensor:$value, Variadic<Tensor>:$masks, F64Attr:$scale,
                       UnitAttr:$zero_nan_rows, OptionalAttr<StrAttr>:$precision);
  let assemblyFormat = "operands attr-dict `:` functional-type(operands, $result)";
}

// ---- Kernels

def FusionOp : Op<KernelDialect, "fusion", [IsolatedFromAbove, Pure, SingleBlock]> {
  let summary = "graph operations that run as one kernel; only its operands and results are in memory";
  let arguments = (ins Variadic<Tensor>:$inputs);
  let results = (outs Variadic<Tensor>:$outputs);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = "`(` $inputs `)` $region attr-dict `:` functional-type($inputs, $outputs)";
}

def YieldOp : Op<KernelDialect, "yield", [Pure, Terminator]> {
  let arguments = (ins Variadic<Tensor>:$values);
  let assemblyFormat = "$values attr-dict `:` type($values)";
}
