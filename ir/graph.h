// A graph under construction or transformation: its MLIR module, signature, constants and size facts.
#pragma once

#include <map>

#include "ir/constant_pool.h"
#include "ir/dialects.h"
#include "ir/size_facts.h"
#include "planish/device.h"

namespace planish::ir {

class Graph;

// A tensor in a graph. ir/builder.h has the operations on it.
class Value {
 public:
  Value() = default;
  Value(Graph& graph, mlir::Value value) : graph_(&graph), value_(value) {}

  explicit operator bool() const { return graph_ != nullptr; }
  Graph& graph() const { return *graph_; }
  mlir::Value mlir() const { return value_; }
  template <class Op>
  Op definedBy() const {
    return value_.getDefiningOp<Op>();
  }

  const Shape& shape() const { return shapeOf(value_); }
  DType dtype() const { return dtypeOf(value_); }
  int rank() const { return static_cast<int>(shape().size()); }
  // Turns an axis that may count from the end into one that does not, or fails.
  int axis(int64_t axis) const;
  const Expr& size(int64_t along) const { return shape()[axis(along)]; }

 private:
  Graph* graph_ = nullptr;
  mlir::Value value_;
};

// Past its limits on axes and elements, arithmetic on sizes could wrap around or take very long.
void requirePlausibleSize(Value x);

// An input's axis: a fixed size, or none for one chosen at run time. The name is for messages only.
struct Dimension {
  std::optional<int64_t> size;
  std::string name;
};

struct Port {
  std::string name;
  DType dtype;
  Shape shape;  // as recorded, which later equalities may simplify
  std::vector<std::string> axisNames;
};

// A tensor that a program keeps from run to run. State `i` is variable `i`.
struct StatePort {
  std::string name;
  DType dtype;
  Shape shape;  // only the first axis, which is then the batch, and `lengthAxis` may be symbols
  std::optional<int> lengthAxis;

  // Of one position of one batch item.
  int64_t fixedBytes() const { return product(shape).estimate(1) * byteWidth(dtype); }
};

struct SymbolSource {
  // An assigned symbol gets its value when a block ends.
  enum class Kind : uint8_t { assigned, input, stateLength, stateBatch };
  Kind kind = Kind::assigned;
  int position = 0;  // of the input or the state
  int axis = 0;
  std::string name;
};

// Marks an input or an output whose position is that of a variable: memory that outlives a block.
inline constexpr const char* kVariableAttribute = "variable";
// On such an output, the number of elements at the variable's start that stay, and that the value follows.
inline constexpr const char* kKeptAttribute = "kept";

// Marks an output that may be given the memory of the input at the same position.
inline constexpr const char* kOverwritesAttribute = "overwrites";

// Copies a variable of int64 into consecutive symbols.
struct SizeRead {
  int variable;
  int firstSymbol;
  int count;
};

struct Assignment {
  Expr symbol;
  Expr value;
};

struct StateUpdate {
  int state;
  Expr length;
  bool extends;   // it keeps its positions
  bool replaces;  // it is not written in place
};

struct PtxLaunch {
  std::string code;
  Shape grid;
  int threads;
  int sharedBytes;
};

// A function of the application's, from variables to variables.
struct HostCall {
  struct Tensor {
    int variable;
    DType dtype;
    Shape shape;
  };
  std::string name;
  std::vector<Tensor> tensors;  // the inputs come first
  size_t inputCount = 0;
  // If it is no function on the host, but an entry of this code. Its block then has no operations.
  std::optional<PtxLaunch> ptx;
};

// What the host does after a block's kernels. All expressions see the symbols as the block had them.
struct BlockExit {
  std::vector<SizeRead> reads;
  std::vector<Assignment> assignments;
  Expr condition = 1;
  size_t next = 0;
  size_t otherwise = 0;  // where the condition is 0
  std::vector<StateUpdate> stateUpdates;
  std::optional<HostCall> call;
};

// Blocks that the host runs in an order of its own: the two sides of a branch, or the body of a loop.
struct Region {
  std::optional<Expr> condition;  // of a branch
  std::string name;               // of anything else, for messages
  // Each side starts after the block before it has ended.
  std::array<size_t, 2> lastBlocks{};
  std::array<std::vector<Value>, 2> given;  // what each side of a branch gives, or what a loop passes on
  std::vector<Value> results;
};

// Operations that run without the host, as a graph of their own.
struct Block {
  std::unique_ptr<Graph> graph;
  BlockExit exit;
};

class Graph {
 public:
  Graph();
  Graph(const Graph&) = delete;
  Graph& operator=(const Graph&) = delete;
  ~Graph();
  // Another graph with the same operations, in the same MLIR context and over the same constants.
  std::unique_ptr<Graph> clone() const;

  mlir::MLIRContext* context() const { return context_.get(); }
  mlir::ModuleOp module() const { return *module_; }
  mlir::Block& body() const { return *module().getBody(); }
  // Takes over a module of this graph's context.
  void replaceModule(mlir::OwningOpRef<mlir::ModuleOp> module);
  ConstantPool& constants() const { return *constants_; }

  Value addInput(const std::string& name, DType dtype, std::span<const Dimension> dimensions);
  void addOutput(const std::string& name, Value value, std::vector<std::string> axisNames = {});
  // Returns its value at the start of a run; `store` gives it the next. Call before adding any variable.
  // Lengths with the same name are one size.
  Value addState(const std::string& name, DType dtype, std::span<const Dimension> dimensions);
  const std::vector<StatePort>& states() const { return states_; }
  const std::vector<Port>& inputs() const { return inputs_; }
  const std::vector<Port>& outputs() const { return outputs_; }
  const std::vector<SymbolSource>& symbols() const { return *symbols_; }

  // ---- Blocks (blocks.cpp). ir/flow.h records them. `body()` is the current one.

  Expr addSymbol();
  int addVariable() { return variableCount_++; }
  int variableCount() const { return variableCount_; }
  // A variable changes when the block ends.
  void store(int variable, Value value, const std::optional<Expr>& kept = {});
  Value load(int variable, const Shape& shape, DType dtype);
  // Returns its number. It leads to the next, which knows `nextFacts` or else all that this one did.
  size_t endBlock(const std::optional<SizeFacts>& nextFacts = {});
  BlockExit& exitOf(size_t block) { return endedBlocks_[block].exit; }
  size_t currentBlock() const { return endedBlocks_.size(); }
  mlir::Block& bodyOf(size_t block) const;
  // Where the current block runs, if not on the program's own device.
  std::optional<Device> place() const { return place_; }
  std::optional<Device> placeOf(size_t block) const;
  // Starts a block there, unless the current one is.
  void moveTo(std::optional<Device> place);
  // By the block that leads into them.
  std::map<size_t, Region>& regions() { return regions_; }
  const SizeFacts& facts() const { return facts_; }
  // Takes all operations out of this graph. The last block has the outputs.
  std::vector<Block> splitIntoBlocks();

  // ---- Operations

  // New operations go at the end, and belong to `node`, such as "node 'fc1' (Gemm)". Errors start with it.
  void beginNode(const std::string& node);
  // New operations go before `op`, and belong to its node.
  void insertBefore(mlir::Operation* op);
  void insertAfter(mlir::Operation* op);
  Value operator()(mlir::Value value) { return {*this, value}; }

  template <class Op, class... Arguments>
  Value create(const Shape& shape, DType dtype, Arguments&&... arguments) {
    const mlir::Type type = TensorType::get(context(), simplify(shape), dtype);
    return {*this, Op::create(builder_, location_, type, std::forward<Arguments>(arguments)...)};
  }
  mlir::OpBuilder& builder() { return builder_; }

  template <class... Parts>
  [[noreturn]] void fail(const Parts&... parts) const {
    planish::fail(prefix(), parts...);
  }
  // The current node and a colon, if there is one.
  std::string prefix() const;
  // With the model's names for symbols: "[batch, 128]".
  std::string describe(const Expr& size) const;
  std::string describe(std::span<const Expr> shape) const;

  Expr simplify(const Expr& size) const { return facts_.simplify(size); }
  Shape simplify(std::span<const Expr> shape) const;
  // These fail now if the sizes cannot be right, and otherwise add a check for run time. Either way the
  // message is "<node>: <what>: <a> is not <b>". An equality may simplify the shapes of existing values.
  Expr requireEqual(const Expr& a, const Expr& b, const std::string& what);
  void requireAtMost(const Expr& a, const Expr& b, const std::string& what);
  // The size that two sizes broadcast to.
  Expr requireBroadcast(const Expr& a, const Expr& b, const std::string& what);
  const std::vector<SizeCheck>& checks() const { return facts_.checks(); }
  // Gives the first symbols these values, which the inputs must then have. It is for a finished block.
  void substituteSymbols(std::span<const Expr> values);

  // The first symbols' values in the call that is being recorded, if any.
  const std::vector<int64_t>& exampleSizes() const { return exampleSizes_; }
  void setExampleSizes(std::vector<int64_t> sizes) { exampleSizes_ = std::move(sizes); }

 private:
  struct EndedBlock {
    mlir::OwningOpRef<mlir::ModuleOp> module;
    SizeFacts facts;
    BlockExit exit;
    std::optional<Device> place;
  };

  Graph(std::shared_ptr<mlir::MLIRContext> context, std::shared_ptr<ConstantPool> constants);
  std::unique_ptr<Graph> withModule(mlir::OwningOpRef<mlir::ModuleOp> module) const;
  void require(const Expr& violation, const Expr& a, const char* relation, const Expr& b,
               const std::string& what);
  Expr addSymbol(SymbolSource source);
  void simplifySizes();
  void rewriteSizes(llvm::function_ref<Expr(const Expr&)> rewrite);

  std::shared_ptr<mlir::MLIRContext> context_;
  std::shared_ptr<ConstantPool> constants_;
  mlir::OwningOpRef<mlir::ModuleOp> module_;
  mlir::OpBuilder builder_;
  mlir::Location location_;
  std::vector<Port> inputs_;
  std::vector<Port> outputs_;
  std::vector<StatePort> states_;
  // A graph's blocks share them, since there may be as many of each as there are nodes.
  std::shared_ptr<std::vector<SymbolSource>> symbols_ = std::make_shared<std::vector<SymbolSource>>();
  SizeFacts facts_;
  std::optional<Device> place_;
  std::vector<EndedBlock> endedBlocks_;
  std::map<size_t, Region> regions_;
  std::vector<int64_t> exampleSizes_;
  int variableCount_ = 0;
};

// Drops the operations of a finished block that do nothing, or that nothing uses.
void tidy(mlir::Block& body);

}  // namespace planish::ir
