// Writes the description of a program: its signature, and for each target the steps and their buffers.
#pragma once

#include "compiler/constant_folder.h"
#include "compiler/kernel_set.h"
#include "compiler/size_table.h"

namespace planish {

class ProgramBuilder {
 public:
  // `graph` gives the signature.
  ProgramBuilder(const ir::Graph& graph, std::span<const ir::Block> blocks);

  void addExecutable(std::optional<Device> place, std::span<const ir::Block> fused,
                     const codegen::Requirements& requirements, const KernelSet& kernels,
                     const ConstantNumbers& constants, const std::vector<std::string>& faults);
  const format::ProgramT& finish(const std::vector<format::Constant>& constants);

 private:
  void describeArguments(const ir::Graph& graph, format::BlockT& block);
  void describeBlock(const ir::Block& source, format::BlockT& block);
  void describeCall(const ir::HostCall& call, format::BlockT& block);
  void addPtxStep(const ir::HostCall& call, const ir::PtxLaunch& ptx, format::ExecutableT& executable);
  size_t siteOf(std::optional<Device> place) const;
  // For each fusion that runs, its inputs, its side results, its result and its workspaces.
  std::vector<std::vector<format::Buffer>> assignBuffers(const ir::Graph& fused, const KernelSet& kernels,
                                                         const ConstantNumbers& constants,
                                                         format::RoutineT& routine);
  // The sizes that were asked for since the last call are this block's.
  void chargeSlots(size_t block) { slots_[block].merge(sizes_.takeUsedSlots()); }

  SizeTable sizes_;
  std::vector<Device> places_;
  std::vector<std::set<SizeTable::Slot>> slots_;
  format::ProgramT program_;
};

}  // namespace planish
