// Writes the description of a program: its signature, and for each target the steps and their buffers.
#pragma once

#include "compiler/constant_folder.h"
#include "compiler/kernel_set.h"
#include "compiler/size_table.h"

namespace planish {

// A program's blocks as fusions for one target.
struct Lowered {
  // Another form of a block, which runs in its place at the sizes where `applies` is 1.
  struct Shortcut {
    size_t block;
    ir::Expr applies;
  };

  // The program's, and then one for each shortcut.
  std::vector<ir::Block> blocks;
  std::vector<Shortcut> shortcuts;
  // The messages of what the kernels may report.
  std::vector<std::string> faults;
};

class ProgramBuilder {
 public:
  // `graph` gives the signature.
  ProgramBuilder(const ir::Graph& graph, std::span<const ir::Block> blocks);

  void addExecutable(std::optional<Device> place, const Lowered& lowered,
                     const codegen::Requirements& requirements, const KernelSet& kernels,
                     const ConstantNumbers& constants);
  const format::ProgramT& finish(const std::vector<format::Constant>& constants);

 private:
  void describeArguments(const ir::Graph& graph, format::BlockT& block);
  void describeBlock(const ir::Block& source, format::BlockT& block);
  void describeCall(const ir::HostCall& call, format::BlockT& block);
  void addPtxStep(const ir::HostCall& call, const ir::PtxLaunch& ptx, format::ExecutableT& executable);
  size_t siteOf(std::optional<Device> place) const;
  struct Memory {
    // For each launch, its fusions' inputs and results, and then its workspaces.
    std::vector<std::vector<format::Buffer>> buffers;
    SizeTable::Slot arenaBytes;
  };
  Memory assignBuffers(const ir::Graph& fused, const KernelSet& kernels, const ConstantNumbers& constants,
                       int64_t granule);
  // The sizes that were asked for since the last call are this block's.
  void chargeSlots(size_t block) { slots_[block].merge(sizes_.takeUsedSlots()); }

  SizeTable sizes_;
  std::vector<Device> places_;
  std::vector<std::set<SizeTable::Slot>> slots_;
  format::ProgramT program_;
};

}  // namespace planish
