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

// Stores a tensor here and there in a chain of views whose index arithmetic would grow without bound.
void cutLongChains(ir::Graph& graph);

// Finds layer norm, RMS norm, GELU and softmax where they are spelled out in primitives.
void recognizeComposites(ir::Graph& graph);
void recognizeAttention(ir::Graph& graph);

// Computes only the slice of what nothing but a slice reads.
void hoistSlices(ir::Graph& graph);

// Decomposes each attention for which `isEmitted` is false.
void decomposeAttention(ir::Graph& graph, const std::function<bool(ir::AttentionOp)>& isEmitted);

// Gives an attention whose bias differs from query to query a summary of it, which is [B, H, Q, 2] of int32:
// the end of the keys that a query can see, and minus the number of first keys whose bias is 0. The lowest
// float hides a key as -inf does. If all are hidden, the end is 0.
void summarizeBias(ir::Graph& graph, ir::AttentionOp attention);

// Turns products of one tensor with several constant matrices, and their biases, into one wider product.
void mergeProducts(ir::Graph& graph);

// Where a convolution's channels are no multiple of `multiple`, as in an image, stores each row of its window
// as channels, padded to one. That is a fraction of what storing whole patches would take. Very narrow groups
// are summed without matrix instructions instead.
void widenChannels(ir::Graph& graph, int64_t multiple);

// Computes 3x3 convolutions with fewer multiplications, where that outweighs the larger weights.
void useWinograd(ir::Graph& graph);

// Turns a convolution into a contraction over patches, or into a sum over windows if its groups are narrow.
void lowerConvolutions(ir::Graph& graph);

// Turns each product of operands that are widened from 8 bits, less a zero point and perhaps scaled, into an
// exact product of the bytes and its corrections. See codegen::Target::byteProductOperand.
void narrowProducts(ir::Graph& graph, DType lhsType);

// For a CPU: turns a norm over groups of channels into sums over each channel, and a map.
void spellOutGroupNorms(ir::Graph& graph);

// For a CPU: turns products with a vector into sums, and splits long reductions and scatters into parts.
void balanceLongWork(ir::Graph& graph);

// A block that extends states, for when it adds one position to one sequence. Nothing for other blocks.
struct OneToken {
  std::unique_ptr<ir::Graph> graph;
  ir::Expr applies;  // 1 or 0
};
std::optional<OneToken> formForOneToken(const ir::Graph& graph);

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

// On a contraction with one row, or an attention with one query, whose kernel computes all of its operands.
inline constexpr const char* kOneRowAttribute = "one_row";
// On such an attention whose keys and values are each a concat of two parts: what earlier runs left in a
// state, and the newest position. It then need not wait for that position to be stored.
inline constexpr const char* kCachedAttribute = "cached";
// Gives an attention that form, if it can have it.
void readCacheApart(ir::Graph& graph, ir::AttentionOp attention);
// On a broadcast whose source is to be computed again for each of its elements.
inline constexpr const char* kRecomputesAttribute = "recomputes";
// Returns the operations that are meant for a one-row kernel, and so for no epilogue.
llvm::DenseSet<mlir::Operation*> copyPrologues(ir::Graph& graph);

// Numbers the operations that can meet bad data, in this attribute, and appends their error messages.
inline constexpr const char* kFaultAttribute = "fault";
void numberFaults(ir::Graph& graph, std::vector<std::string>& messages);

// Groups operations into fusions, after which the graph holds only those, inputs, constants and outputs.
// A softmax or a normalize is decomposed within its fusion, and the last operation of that gets this
// attribute.
inline constexpr const char* kRowProgramAttribute = "row_program";
// A kernel takes each buffer as an argument, of which OpenCL promises 128 and CUDA 512.
inline constexpr int kMostKernelInputs = 120;
void fuse(ir::Graph& graph);
// A constant fusion runs while compiling.
bool isConstantFusion(ir::FusionOp fusion);
std::vector<ir::FusionOp> runTimeFusions(const ir::Graph& fused);
inline constexpr const char* kConstantInputsAttribute = "constant_inputs";
bool isConstantInput(ir::FusionOp fusion, size_t position);
// How many elements into its buffer each input, and then the result, starts. Empty if all start at 0. A
// state's new positions are found so, which leaves a kernel's arguments the same from token to token.
std::vector<ir::Expr> bufferStarts(ir::FusionOp fusion);

void joinLaunches(ir::Graph& fused, const std::function<bool(ir::FusionOp)>& canJoin);
bool joinsEarlierLaunch(ir::FusionOp fusion);
// Starts with `first`. The launch has the buffers of each in turn.
std::vector<ir::FusionOp> launchedWith(ir::FusionOp first);

// After `fuse`, makes it safe for the outputs with ir::kOverwritesAttribute to have their inputs' memory. The
// maps that compute one from another merge into a fusion with side results, which its body takes as its last
// arguments. A fusion whose inputs may be overwritten while it runs gets this attribute.
inline constexpr const char* kInPlaceAttribute = "in_place";
void writeInPlace(ir::Graph& graph);

}  // namespace planish::passes
