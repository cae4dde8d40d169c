#include "compiler/stages.h"

#include <chrono>
#include <iomanip>

#include "planish/cancel.h"
#include "runtime/log.h"
#include "runtime/os.h"

namespace planish {

Stages::Stages(const CompileOptions& options) : options_(options) {
  std::error_code error;
  if (dumps()) std::filesystem::create_directories(options.dumpDirectory, error);
  if (error) fail("cannot make the folder '", options.dumpDirectory.string(), "': ", error.message());
}

void Stages::beginTarget(const std::string& name) {
  target_ = name + ".";
  std::ranges::replace(target_, ':', '-');
}

void Stages::run(const std::string& stage, const std::function<void()>& body) {
  CancelScope::throwIfCancelled();
  stage_ = stage;
  done_ = 0;
  if (options_.progress) options_.progress(stage, 0, 0);
  const auto start = std::chrono::steady_clock::now();
  body();
  const std::chrono::duration<double, std::milli> time = std::chrono::steady_clock::now() - start;
  log(LogLevel::info, target_, stage, " took ", std::fixed, std::setprecision(1), time.count(), " ms");
}

void Stages::run(const std::string& stage, std::span<const ir::Block> blocks,
                 const std::function<void(ir::Graph&)>& pass) {
  run(stage, [&] {
    for (const ir::Block& block : blocks) pass(*block.graph);
  });
  if (!dumps()) return;
  std::string text;
  llvm::raw_string_ostream stream(text);
  for (const auto [number, block] : llvm::enumerate(blocks)) {
    stream << "// Block " << number << "\n";
    block.graph->module().print(stream, mlir::OpPrintingFlags().assumeVerified());
  }
  dump(toText(++dumpedGraphs_, "-", stage, ".mlir"), text);
}

void Stages::advance(int64_t total) {
  CancelScope::throwIfCancelled();
  const std::scoped_lock lock(progressMutex_);
  if (options_.progress) options_.progress(stage_, ++done_, total);
}

void Stages::dump(const std::string& file, std::string_view text) const {
  writeFileAtomically(options_.dumpDirectory / (target_ + file), std::as_bytes(std::span(text)));
}

}  // namespace planish
