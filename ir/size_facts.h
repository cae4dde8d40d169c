// What a graph's operations demand of its symbolic sizes: checks for run time, and the equalities that the
// compiler may rely on once they have passed.
#pragma once

#include "ir/expr.h"

namespace planish::ir {

// Holds when `violation` is 0. Each "{}" in the message stands for the next argument.
struct SizeCheck {
  Expr violation;
  std::string message;
  std::vector<Expr> arguments;
};

class SizeFacts {
 public:
  Expr simplify(const Expr& e) const;
  void addCheck(SizeCheck check);
  // Checks that two simplified sizes are equal. Returns whether that taught `simplify` something new.
  bool equate(const Expr& a, const Expr& b, const std::string& message, std::vector<Expr> arguments);
  // For a size that a check keeps from being negative. Returns as `equate` does.
  bool assumeNonNegative(const Expr& e);
  // In the order in which they must be tested: each may rely on those before it.
  const std::vector<SizeCheck>& checks() const { return checks_; }
  void forgetChecks() { checks_.clear(); }

 private:
  struct Equality {
    Expr atom;
    Expr value;
  };
  std::vector<Equality> equalities_;
  std::vector<SizeCheck> checks_;
};

}  // namespace planish::ir
