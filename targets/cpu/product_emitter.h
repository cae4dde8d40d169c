// What the emitters of products share: which tiles a task has, the fetching of weights, and the epilogue.
#pragma once

#include "targets/cpu/product_schedule.h"
#include "targets/cpu/task.h"

namespace planish::cpu {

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

  void forEachTile(const std::function<void(const Rows&)>& body);
  void forEachPanel(const Rows& rows, const Expr& stage, const std::function<void(const Work&)>& body);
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
  Expr blockStart_;
  Expr firstTile_;
  Expr endTile_;
};

std::string emitTileProduct(Task& task);

}  // namespace planish::cpu
