// The rewrites that know no hardware, in the order in which the pipeline runs them.
#pragma once

#include "ir/graph.h"
#include "planish/options.h"

namespace planish::passes {

// Turns the stores of the states' next values into writes in place where it can, and notes the updates.
void planStateUpdates(std::span<ir::Block> blocks);

// Merges equal operations and drops unused ones.
void simplify(ir::Graph& graph);
void dropUnused(mlir::Block& block);

// Finds layer norm, RMS norm, GELU and softmax where they are spelled out in primitives.
void recognizeComposites(ir::Graph& graph);
void recognizeAttention(ir::Graph& graph);

// Computes only the slice of what nothing but a slice reads.
void hoistSlices(ir::Graph& graph);

// Decomposes each attention for which `isEmitted` is false.
void decomposeAttention(ir::Graph& graph, const std::function<bool(ir::AttentionOp)>& isEmitted);

// Turns products of one tensor with several constant matrices, and their biases, into one wider product.
void mergeProducts(ir::Graph& graph);

// Where a convolution's channels are no multiple of `multiple`, as in an image, stores each row of its window
// as channels, padded to one. That is a fraction of what storing whole patches would take.
void widenChannels(ir::Graph& graph, int64_t multiple);

// Computes 3x3 convolutions with fewer multiplications, where that outweighs the larger weights.
void useWinograd(ir::Graph& graph);

// Turns a convolution into a contraction over patches, or into a sum over windows if it is depthwise.
void lowerConvolutions(ir::Graph& graph);

// Turns each product of operands that are widened from 8 bits, less a zero point and perhaps scaled, into an
// exact product of the bytes and its corrections. See codegen::Target::byteProductOperand.
void narrowProducts(ir::Graph& graph, DType lhsType);

// For a CPU: turns products with a vector into sums, and splits long reductions and scatters into parts.
void balanceLongWork(ir::Graph& graph);

// Marks products with the type that their operands may be rounded to, and narrows stored activations.
void applyPrecision(ir::Graph& graph, Precision precision);

// Orders each value's axes in memory as its producer computes them.
void assignOrders(ir::Graph& graph);

// Gives each output a row-major value of its own.
void separateOutputs(ir::Graph& graph);

// Whether values can be computed while compiling.
class Constness {
 public:
  explicit Constness(ir::Graph& graph);
  bool operator()(mlir::Value value) const { return constants_.contains(value); }
  // An encoded value follows cheaply from narrower constants, as a dequantised weight does. Those are what is
  // kept, and each kernel that reads it decodes it.
  bool isEncoded(mlir::Value value) const { return encoded_.contains(value); }
  bool isStatic(mlir::Value value) const { return (*this)(value) || isEncoded(value); }

 private:
  llvm::DenseSet<mlir::Value> constants_;
  llvm::DenseSet<mlir::Value> encoded_;
};

// On a contraction whose kernel decodes its encoded right operand. Otherwise that is decoded into memory
// first.
inline constexpr const char* kDecodesAttribute = "decodes";

// Numbers the operations that can meet bad data, in this attribute, and appends their error messages.
inline constexpr const char* kFaultAttribute = "fault";
void numberFaults(ir::Graph& graph, std::vector<std::string>& messages);

// Groups operations into fusions, after which the graph holds only those, inputs, constants and outputs.
// A softmax or a normalize is decomposed within its fusion, and the last operation of that gets this
// attribute.
inline constexpr const char* kRowProgramAttribute = "row_program";
void fuse(ir::Graph& graph);
// A constant fusion runs while compiling.
bool isConstantFusion(ir::FusionOp fusion);
std::vector<ir::FusionOp> runTimeFusions(const ir::Graph& fused);
inline constexpr const char* kConstantInputsAttribute = "constant_inputs";
bool isConstantInput(ir::FusionOp fusion, size_t position);

// After `fuse`, makes it safe for the outputs with ir::kOverwritesAttribute to have their inputs' memory. The
// maps that compute one from another merge into a fusion with side results, which its body takes as its last
// arguments. A fusion whose inputs may be overwritten while it runs gets this attribute.
inline constexpr const char* kInPlaceAttribute = "in_place";
void writeInPlace(ir::Graph& graph);

}  // namespace planish::passes
