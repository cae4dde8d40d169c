#include "compiler/kernel_set.h"

#include "passes/passes.h"
#include "runtime/log.h"
#include "runtime/parallel.h"

namespace planish {

std::string fingerprintOf(ir::FusionOp fusion) {
  std::string text;
  llvm::raw_string_ostream stream(text);
  for (const ir::FusionOp member : passes::launchedWith(fusion))
    member->print(stream, mlir::OpPrintingFlags().useLocalScope().assumeVerified());
  return text;
}

KernelSet::KernelSet(llvm::ArrayRef<ir::FusionOp> fusions, const codegen::Target& target,
                     const std::string& kind, Stages& stages,
                     const std::function<int(const std::string&)>& scheduleRank) {
  if (fusions.empty()) return;
  std::vector<ir::FusionOp> distinct;
  llvm::StringMap<size_t> known;
  for (const ir::FusionOp fusion : fusions) {
    if (passes::joinsEarlierLaunch(fusion)) continue;
    const auto [entry, isNew] = known.try_emplace(fingerprintOf(fusion), distinct.size());
    if (isNew) distinct.push_back(fusion);
    for (const ir::FusionOp member : passes::launchedWith(fusion)) positions_[member] = entry->second;
  }

  compiled_.resize(distinct.size());
  std::vector<std::string> codes(distinct.size());
  stages.run(kind + "s", [&] {
    forEachInParallel(distinct.size(), [&](size_t i) {
      const std::string name = toText(kind, i);
      compiled_[i] = target.compile(codegen::Fusion(distinct[i], scheduleRank ? scheduleRank(name) : 0), name,
                                    stages.dumps());
      codes[i] = std::move(compiled_[i].code);
      for (const codegen::Launch& launch : compiled_[i].launches)
        log(LogLevel::debug, launch.symbol, ": ", launch.description, " for ", ir::nodeOf(distinct[i]));
      if (stages.dumps()) {
        stages.dump(std::filesystem::path(name).replace_extension(target.requirements().listingExtension),
                    compiled_[i].listing);
        for (const auto& [file, listing] : compiled_[i].otherListings) stages.dump(file, listing);
        stages.dump(name + ".mlir", fingerprintOf(distinct[i]));
      }
      stages.advance(std::ssize(distinct));
    });
  });
  stages.run("link", [&] { modules_ = target.link(std::move(codes)); });
}

}  // namespace planish
