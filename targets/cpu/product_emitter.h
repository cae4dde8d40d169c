// What the emitters of products share: which tiles a task has, the fetching of weights, and the epilogue.
#pragma once

#include "targets/cpu/product_schedule.h"
#include "targets/cpu/task.h"

namespace planish::cpu {

// So few rows wait for the stage that they are reading, and fetching the next would only get in its way.
inline constexpr int64_t kMostWaitingRows = 3;

class ProductEmitter {
 protected:
  // Splits the product into tasks.
  explicit ProductEmitter(Task& task);

  // The rows of one tile.
  struct Rows {
    Expr tile;
    Expr first;
    Expr count;
  };

  // One register tile over one stage's depth.
  struct Work {
    Rows rows;
    Expr panel;
    Expr panelInStage;
    Expr stage;
    Pointer sums;
    // This tile's share of the next stage, with `prefetchStep_` bytes for each step.
    Pointer prefetch;
  };

  // Where a run of one row starts, and how far apart its steps are.
  struct LeftRun {
    Pointer address;
    Val stride;
  };

  void forEachTile(const std::function<void(const Rows&)>& body);
  void forEachPanel(const Rows& rows, const Expr& stage, const std::function<void(const Work&)>& body);
  // As where they are a batch. Short tiles are then worth the time that it takes to compile them well.
  bool hasFewRows() const;
  // The heights that are compiled, tallest first. A tile between two repeats its last row.
  std::vector<int> heights() const;
  void withFittingHeight(const Rows& rows, llvm::ArrayRef<int> heights, const std::function<void(int)>& body);
  // What a row reads where its window lies in the padding. Call before `leftRuns`.
  void makeZeros();
  std::vector<LeftRun> leftRuns(const Coordinates& rows, const Expr& firstStep);
  // LLVM keeps an epilogue's constants in registers from tile to tile, and with only 16 it then spills the
  // sums.
  void evictVectors();
  void keep(const Work& work, const Vals& sums) const;
  // Takes the sums through the rest of the fusion.
  void finish(const Expr& firstRow, const Expr& rows, const Expr& panel, const Pointer& sums);

  // Of one step of a panel.
  int64_t rowBytes();
  Expr stageDepth() const { return schedule_.runsPerStage * schedule_.run.length; }
  // Where step `k` of one of a panel's vectors lies.
  Pointer packedAt(const Expr& panel, const Expr& k, int vector);
  std::string description();

  Task& task_;
  ir::ContractionOp op_;
  ProductSchedule schedule_;
  RegisterTile tile_;
  Expr rows_;
  Expr columns_;
  bool decodes_;
  bool isPacked_;
  Expr batch_;
  Expr group_;  // of panels
  Expr prefetchStep_;
  Pointer sums_;

 private:
  Pointer zeros_;
  Expr blockStart_;
  Expr firstTile_;
  Expr endTile_;
};

std::string emitTileProduct(Task& task);
std::string emitNarrowSums(Task& task);

}  // namespace planish::cpu
