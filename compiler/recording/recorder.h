// Stands between the public Arrays and the builder while a thread records a function.
#pragma once

#include "ir/flow.h"
#include "planish/operations.h"

namespace planish {

// An answer about sizes that the function got, and that must stay the same.
struct SizeGuard {
  ir::Expr question;
  int64_t answer;
};

class Recorder {
 public:
  // It is this thread's recorder for as long as it lives.
  explicit Recorder(ir::Graph& graph);
  Recorder(Recorder&&) = delete;
  ~Recorder();

  // Fails if there is none.
  static Recorder& current();
  // The same. What is recorded next belongs to `operation`, and so do errors.
  static Recorder& begin(std::string_view operation);

  ir::Graph& graph() const { return graph_; }
  uint64_t id() const { return id_; }
  const std::vector<SizeGuard>& guards() const { return guards_; }

  ir::Value operator()(const Array& array) const;
  ir::Values operator()(const Arrays& arrays) const;
  ir::Expr operator()(const Size& size) const;
  ir::Shape operator()(const Extents& extents) const;
  Array array(ir::Value value, bool isWeak = false) const;
  Array argument(ir::Value input, bool isNumber);
  bool isNumber(mlir::Value input) const { return numbers_.contains(input); }
  Arrays arrays(const ir::Values& values) const;
  Size size(const ir::Expr& size);
  // Its value in the call that is being recorded, which becomes a guard.
  int64_t decide(const ir::Expr& size);

  // Fails for a weak integer that `dtype` cannot hold.
  ir::Value as(const Array& array, DType dtype) const;
  // In their common type.
  ir::Values promoted(const Arrays& arrays) const;
  // Counted from the front, each once.
  std::vector<int64_t> axesOf(ir::Value x, const Axes& axes) const;
  ir::Value onnx(std::string_view name, const ir::Values& inputs,
                 const std::map<std::string, Attribute>& attributes = {}) const;

 private:
  ir::Graph& graph_;
  uint64_t id_;
  Recorder* outer_;
  std::vector<ir::Expr> sizes_;
  std::vector<SizeGuard> guards_;
  llvm::DenseSet<mlir::Value> numbers_;
};

// NumPy's rules.
DType commonType(const Arrays& arrays);
// What a function of real numbers gives for this type.
DType realType(DType dtype);

}  // namespace planish
