// Registers the dialects, and reads and writes their types and attributes as text.
#include "ir/dialects.h"

#include <llvm/ADT/TypeSwitch.h>
#include <mlir/IR/DialectImplementation.h>

namespace std {
// MLIR looks this up to intern types and attributes that hold a list of expressions.
inline llvm::hash_code hash_value(const planish::ir::Shape& shape) {  // NOLINT
  return llvm::hash_combine_range(shape.begin(), shape.end());
}
}  // namespace std

#include "generated/enums.cpp.inc"
#include "generated/graph_dialect.cpp.inc"
#include "generated/kernel_dialect.cpp.inc"
#define GET_TYPEDEF_CLASSES
#include "generated/types.cpp.inc"
#define GET_ATTRDEF_CLASSES
#include "generated/attributes.cpp.inc"
#define GET_OP_CLASSES
#include "generated/ops.cpp.inc"

namespace planish::ir {
namespace {

using Delimiter = mlir::AsmParser::Delimiter;

mlir::ParseResult parseSum(mlir::AsmParser& parser, Expr& sum);

mlir::ParseResult parseList(mlir::AsmParser& parser, Delimiter delimiter, std::vector<Expr>& items) {
  return parser.parseCommaSeparatedList(delimiter, [&] { return parseSum(parser, items.emplace_back()); });
}

mlir::ParseResult parseFactor(mlir::AsmParser& parser, Expr& factor) {
  llvm::StringRef name;
  if (parser.parseOptionalKeyword(&name)) {
    int64_t number = 0;
    if (parser.parseInteger(number)) return mlir::failure();
    factor = number;
    return mlir::success();
  }
  if (int id = 0; (name[0] == 's' || name[0] == 'i') && !name.drop_front().getAsInteger(10, id)) {
    factor = name[0] == 's' ? Expr::symbol(id) : Expr::index(id);
    return mlir::success();
  }
  std::vector<Expr> operands;
  if (parseList(parser, Delimiter::Paren, operands)) return mlir::failure();
  if (name == "broadcast")
    factor = broadcastOf(operands);
  else if (operands.size() == 2 && (name == "div" || name == "min" || name == "max"))
    factor = (name == "div" ? floorDiv : name == "min" ? min : max)(operands[0], operands[1]);
  else
    return parser.emitError(parser.getCurrentLocation(), "unknown function ") << name;
  return mlir::success();
}

mlir::ParseResult parseSum(mlir::AsmParser& parser, Expr& sum) {
  for (int sign = 1; sign != 0;) {
    Expr term = sign;
    do {
      Expr factor;
      if (parseFactor(parser, factor)) return mlir::failure();
      term = term * factor;
    } while (!parser.parseOptionalStar());
    sum = sum + term;
    sign = !parser.parseOptionalPlus() ? 1 : !parser.parseOptionalMinus() ? -1 : 0;
  }
  return mlir::success();
}

mlir::ParseResult parseDType(mlir::AsmParser& parser, DType& dtype) {
  llvm::StringRef name;
  if (parser.parseKeyword(&name)) return mlir::failure();
  const auto found = dtypeFromName(name);
  if (!found) return parser.emitError(parser.getCurrentLocation(), "unknown element type ") << name;
  dtype = *found;
  return mlir::success();
}

// "axis", or "(axis, divisor, extent)".
mlir::ParseResult parseLayoutAxis(mlir::AsmParser& parser, LayoutAxis& piece) {
  if (parser.parseOptionalLParen()) return parser.parseInteger(piece.axis);
  return mlir::failure(parser.parseInteger(piece.axis) || parser.parseComma() ||
                       parser.parseInteger(piece.divisor) || parser.parseComma() ||
                       parser.parseInteger(piece.extent) || parser.parseRParen());
}

}  // namespace

void GraphDialect::initialize() {
  addTypes<TensorType>();
  addAttributes<ExprsAttr>();
  addOperations<InputOp, OutputOp, ConstantOp, SplatOp, ElementsOp, IotaOp, ReshapeOp, TransposeOp, ViewOp,
                PadOp, ConcatOp, GatherOp, CopyOp, MapOp, ReduceOp, ContractionOp, ConvolutionOp, SoftmaxOp,
                NormalizeOp, AttentionOp, EntropyOp, ScanOp, SortOp, ScatterOp>();
}

void KernelDialect::initialize() { addOperations<FusionOp, YieldOp>(); }

const Shape& TensorType::shape() const { return getImpl()->dimensions; }
DType TensorType::dtype() const { return getImpl()->dtype; }
DType TensorType::storage() const { return getImpl()->storage; }
const Layout& TensorType::layout() const { return getImpl()->layout; }
const std::vector<Expr>& ExprsAttr::value() const { return getImpl()->items; }

mlir::Type TensorType::parse(mlir::AsmParser& parser) {
  Shape shape;
  DType dtype{};
  if (parser.parseLess() || parseList(parser, Delimiter::Square, shape) || parseDType(parser, dtype))
    return {};
  DType storage = dtype;
  if (!parser.parseOptionalKeyword("as") && parseDType(parser, storage)) return {};
  std::vector<LayoutAxis> axes;
  if (!parser.parseOptionalKeyword("layout") && parser.parseCommaSeparatedList(Delimiter::Square, [&] {
        return parseLayoutAxis(parser, axes.emplace_back());
      }))
    return {};
  if (parser.parseGreater()) return {};
  return get(parser.getContext(), shape, dtype, storage, Layout(axes));
}

void TensorType::print(mlir::AsmPrinter& printer) const {
  printer << "<" << str(shape()) << " " << info(dtype()).name;
  if (storage() != dtype()) printer << " as " << info(storage()).name;
  if (!layout().isRowMajor()) {
    printer << " layout [";
    llvm::interleaveComma(layout().axes(rank()), printer, [&](const LayoutAxis& piece) {
      if (piece == LayoutAxis{piece.axis})
        printer << piece.axis;
      else
        printer << "(" << piece.axis << ", " << piece.divisor << ", " << piece.extent << ")";
    });
    printer << "]";
  }
  printer << ">";
}

mlir::Attribute ExprsAttr::parse(mlir::AsmParser& parser, mlir::Type /*type*/) {
  std::vector<Expr> items;
  if (parser.parseLess() || parseList(parser, Delimiter::Square, items) || parser.parseGreater()) return {};
  return get(parser.getContext(), items);
}

void ExprsAttr::print(mlir::AsmPrinter& printer) const { printer << "<" << str(value()) << ">"; }

std::string nodeOf(mlir::Operation* op) {
  const auto name = mlir::dyn_cast<mlir::NameLoc>(op->getLoc());
  return name ? name.getName().str() : "";
}

}  // namespace planish::ir
