// Records constants, and tells what is known of a value while compiling.
#include <llvm/ADT/APSInt.h>

#include <cmath>
#include <cstring>

#include "ir/builder.h"
#include "ir/known_elements.h"
#include "planish/small_types.h"

namespace planish::ir {
namespace {

const llvm::fltSemantics& semanticsOf(DType dtype) {
  switch (dtype) {
    case DType::f16: return llvm::APFloat::IEEEhalf();
    case DType::bf16: return llvm::APFloat::BFloat();
    case DType::f32: return llvm::APFloat::IEEEsingle();
    default: return llvm::APFloat::IEEEdouble();
  }
}

double convertedToDouble(llvm::APFloat number, DType through) {
  bool inexact = false;
  number.convert(semanticsOf(through), llvm::APFloat::rmNearestTiesToEven, &inexact);
  return number.convertToDouble();
}

}  // namespace

Scalar readElement(std::span<const std::byte> bytes, DType dtype, size_t position) {
  uint64_t bits = 0;
  std::memcpy(&bits, bytes.data() + position * byteWidth(dtype), byteWidth(dtype));
  if (!isFloat(dtype)) return Scalar(bits).as(dtype);
  if (isSmallFloat(dtype)) return valueOfCode(dtype, static_cast<int>(bits));
  return llvm::APFloat(semanticsOf(dtype), llvm::APInt(8 * byteWidth(dtype), bits)).convertToDouble();
}

Scalar::Scalar(mlir::TypedAttr attribute) {
  if (auto real = mlir::dyn_cast<mlir::FloatAttr>(attribute))
    value_ = real.getValueAsDouble();
  else
    value_ = mlir::cast<mlir::IntegerAttr>(attribute).getInt();
}

double Scalar::real() const {
  return std::visit([](auto value) { return static_cast<double>(value); }, value_);
}

int64_t Scalar::integer() const {
  if (const auto* exact = std::get_if<int64_t>(&value_)) return *exact;
  llvm::APSInt result(64, /*isUnsigned=*/false);
  bool exact = false;
  llvm::APFloat(real()).convertToInteger(result, llvm::APFloat::rmTowardZero, &exact);
  return result.getSExtValue();
}

Scalar Scalar::as(DType dtype) const {
  if (isFloat(dtype)) return convertedToDouble(llvm::APFloat(real()), dtype);
  if (dtype == DType::boolean) return real() != 0;
  const llvm::APInt bits = llvm::APInt(64, integer()).trunc(bitWidth(dtype));
  return isSignedInteger(dtype) ? bits.getSExtValue() : static_cast<int64_t>(bits.getZExtValue());
}

mlir::TypedAttr Scalar::attribute(mlir::MLIRContext* context, DType dtype) const {
  mlir::Builder builder(context);
  if (isFloat(dtype)) return builder.getF64FloatAttr(as(dtype).real());
  return builder.getI64IntegerAttr(as(dtype).integer());
}

Value constant(Graph& graph, DType dtype, const Shape& shape, ConstantData data) {
  const size_t count = data.bytes.size() / byteWidth(dtype);
  assert(product(shape) == static_cast<int64_t>(count));
  if (count == 0) return full(graph, shape, dtype, 0);
  const auto shifted = data.bytes.subspan(byteWidth(dtype));
  const bool uniform = std::equal(shifted.begin(), shifted.end(), data.bytes.begin());
  const Scalar first = readElement(data.bytes, dtype, 0);
  if (data.release) data.release(data.bytes);
  if (uniform) return full(graph, shape, dtype, first);
  if (isFloat(dtype) || !isSmall(shape))
    return graph.create<ConstantOp>(shape, dtype, graph.constants().add(std::move(data)));
  std::vector<Expr> elements(count);
  for (size_t i = 0; i < count; ++i) elements[i] = readElement(data.bytes, dtype, i).integer();
  return fromElements(graph, shape, std::move(elements), dtype);
}

Value full(Graph& graph, const Shape& shape, DType dtype, Scalar value) {
  for (const Expr& size : shape) graph.requireAtMost(0, size, "a size cannot be negative");
  return graph.create<SplatOp>(shape, dtype, value.attribute(graph.context(), dtype));
}

Value fullLike(Value x, Scalar value) {
  return x.graph().create<SplatOp>(x.shape(), x.dtype(), value.attribute(x.graph().context(), x.dtype()));
}

Value fromElements(Graph& graph, const Shape& shape, std::vector<Expr> elements, DType dtype) {
  assert(!isFloat(dtype) && product(shape) == static_cast<int64_t>(elements.size()));
  for (Expr& element : elements) {
    element = graph.simplify(element);
    if (element.isConstant()) element = Scalar(element.constantTerm()).as(dtype).integer();
  }
  if (elements.empty()) return full(graph, shape, dtype, 0);
  if (elements[0].isConstant() && llvm::all_equal(elements))
    return full(graph, shape, dtype, elements[0].constantTerm());
  return graph.create<ElementsOp>(shape, dtype, elements);
}

Value iota(Graph& graph, const Shape& shape, const Formula& formula) {
  const Shape sizes = graph.simplify(shape);
  const Expr general = formula(indicesOver(sizes));
  if (general.isConstant()) return full(graph, sizes, DType::i64, general.constantTerm());
  if (isSmall(sizes)) {
    std::vector<Expr> elements;
    for (const Coordinates& at : allCoordinates(sizes)) elements.push_back(formula(at));
    return fromElements(graph, sizes, std::move(elements));
  }
  return graph.create<IotaOp>(sizes, DType::i64, storedForm(graph, {general}));
}

std::optional<Scalar> knownSplat(mlir::Value x) {
  auto splat = x.getDefiningOp<SplatOp>();
  return splat ? std::optional(Scalar(splat.getValue())) : std::nullopt;
}

}  // namespace planish::ir
