#include "planish/cancel.h"

#include <utility>

namespace planish {
namespace {

thread_local const CancelScope* innermost = nullptr;
std::atomic<bool (*)()> interruptCheck = nullptr;

}  // namespace

CancelScope::CancelScope(const std::atomic<bool>& flag)
    : flag_(flag), outer_(std::exchange(innermost, this)) {}

CancelScope::~CancelScope() { innermost = outer_; }

void CancelScope::throwIfCancelled() {
  for (const CancelScope* scope = innermost; scope != nullptr; scope = scope->outer_)
    if (scope->flag_) throw Cancelled();
  if (const auto check = interruptCheck.load(); check != nullptr && check()) throw Cancelled();
}

void setInterruptCheck(bool (*check)()) { interruptCheck = check; }

}  // namespace planish
