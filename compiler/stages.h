// Tells those who asked what the compiler is doing: the progress callback, the log and the dump folder.
#pragma once

#include <mutex>

#include "ir/graph.h"
#include "planish/options.h"

namespace planish {

class Stages {
 public:
  explicit Stages(const CompileOptions& options);

  // Later dumps have the target in their names.
  void beginTarget(const std::string& name);
  void run(const std::string& stage, const std::function<void()>& body);
  // Runs `pass` on each block, and dumps them afterwards.
  void run(const std::string& stage, std::span<const ir::Block> blocks,
           const std::function<void(ir::Graph&)>& pass);
  // Any thread may say that one more of the current stage's `total` parts is done.
  void advance(int64_t total);

  bool dumps() const { return !options_.dumpDirectory.empty(); }
  void dump(const std::string& file, std::string_view text) const;

 private:
  const CompileOptions& options_;
  std::string target_;
  std::string stage_;
  int dumpedGraphs_ = 0;
  int64_t done_ = 0;
  std::mutex progressMutex_;
};

}  // namespace planish
