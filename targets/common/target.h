// What the pipeline needs from each kind of hardware.
#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "ir/graph.h"
#include "planish/device.h"
#include "planish/options.h"
#include "targets/common/kernel.h"

namespace planish::codegen {

// A matrix in one of a launch's buffers, for the GPU's copy engine to take tiles from.
struct MappedMatrix {
  unsigned buffer;
  Expr rows;
  int64_t rowBytes;
  int64_t pitch;
  int tileRows;
};

// One call of one function, over the fusion's inputs, its workspaces and its result.
struct Launch {
  std::string symbol;
  std::string description;
  // Blocks along three axes on a GPU, tasks on the CPU. Variants for different sizes have grids of which all
  // but one are empty.
  std::vector<Expr> grid;
  Expr scratchBytes;  // for each CPU thread
  int threads = 0;
  int sharedBytes = 0;
  int cluster = 1;
  bool launchesEarly = false;
  bool streamsResult = false;
  std::optional<MappedMatrix> matrix;
};

struct CompiledFusion {
  std::vector<Launch> launches;
  // On a GPU, sizes of extra buffers, of undefined content, that live as long as the launches.
  std::vector<Expr> workspaceBytes;
  std::string code;
  // Assembly for people, if asked for.
  std::string listing;
  // Other forms of it, by the names of their files.
  std::map<std::string, std::string> otherListings;
  // What it needs of a device beyond the target's requirements.
  std::set<std::string> features;
};

// What a device must have to run the code.
struct Requirements {
  DeviceKind device;
  std::string name;  // as --target spells it
  std::string listingExtension;
  std::vector<std::string> features;
  int minCapability = 0;
  int maxCapability = 0;
};

class Target {
 public:
  Target() = default;
  Target(const Target&) = delete;
  Target& operator=(const Target&) = delete;
  virtual ~Target() = default;

  virtual Requirements requirements() const = 0;
  // The precision that it gives when asked for one, which is never lower.
  virtual Precision precisionFor(Precision asked) const = 0;
  // Whether saving multiplications pays for more kernels and more traffic.
  virtual bool prefersWinograd() const { return false; }
  // Attention that it does not emit is decomposed.
  virtual bool emitsAttention(ir::AttentionOp attention) const = 0;
  // If not 1, convolutions are fastest when their source's channels are a multiple of this.
  virtual int64_t channelMultiple() const { return 1; }
  // If it multiplies 8-bit integers as they are, the type that it wants the left operand's unsigned bytes in.
  // The right operand is then int8, and the result int32.
  virtual std::optional<DType> byteProductOperand() const { return std::nullopt; }
  // Whether a decoder gets a second set of kernels, for a single token.
  virtual bool hasFormForOneToken() const { return false; }
  // Whether a kernel can share its launch with others. `compile` then gets the first of them.
  virtual bool canJoin(const Fusion& /*fusion*/) const { return false; }
  // Reshapes work that would keep a few threads busy for too long.
  virtual void balanceWork(ir::Graph& /*graph*/) const {}
  // Runs before fusion, once every value has its order and storage type. Inserts the copies that give
  // operands the layouts their kernels read, and may leave a schedule on a hero as an attribute. Copies of
  // constants are made while compiling. An operand of a contraction, and a query, key or value, always
  // reaches its kernel as views and zero pads of one input: see ir::traceOperand. The exceptions have
  // passes::kDecodesAttribute or passes::kOneRowAttribute.
  virtual void chooseLayouts(ir::Graph& graph) const = 0;
  // Called from several threads at once, so it must not change the graph. Symbols start with `name`.
  virtual CompiledFusion compile(const Fusion& fusion, const std::string& name, bool wantsListing) const = 0;
  // Either one module for all of `codes`, or one for each.
  virtual std::vector<std::string> link(std::vector<std::string> codes) const = 0;
};

}  // namespace planish::codegen
