// The insides of State.
#pragma once

#include <mutex>
#include <optional>
#include <vector>

#include "planish/state.h"
#include "runtime/variable.h"

namespace planish {

class State::Impl {
 public:
  Impl(std::shared_ptr<const Program::Impl> program, int64_t capacity, int64_t batch);
  Impl(const Impl& other);

  int64_t length() const;
  void truncate(int64_t length);
  void reset();

  // ---- For a run, which holds the mutex. State `i` is the program's variable `i`.

  bool belongsTo(const Program::Impl& program) const { return program_.get() == &program; }
  int64_t batch() const { return batch_; }
  int64_t lengthOf(size_t index) const { return tensors_[index].length; }
  Variable& variable(size_t index) { return tensors_[index].variable; }
  void forgetUpdates();
  // Makes room for what a block is about to write, or fails if there is none.
  void expect(const format::StateUpdate& update, int64_t length);
  void commit();

  mutable std::mutex mutex;

 private:
  struct Kept {
    Variable variable;
    int64_t length = 0;
    std::optional<int64_t> nextLength;
    bool isReplaced = false;
  };

  const format::StateT& description(size_t index) const;
  size_t bytesOf(size_t index, int64_t length) const;

  std::shared_ptr<const Program::Impl> program_;
  Driver& driver_;
  int64_t capacity_;
  int64_t batch_;
  std::vector<Kept> tensors_;
};

}  // namespace planish
