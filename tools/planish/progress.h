// One line on a terminal that says what is going on, and is wiped at the end.
#pragma once

#include <unistd.h>

#include <cstdint>
#include <iostream>
#include <string_view>

#include "planish/error.h"

namespace planish::tool {

class Progress {
 public:
  Progress() = default;
  Progress(Progress&&) = delete;
  ~Progress() { show(""); }

  // `total` is 0 when unknown.
  void show(std::string_view stage, int64_t done = 0, int64_t total = 0) const {
    if (onTerminal_) std::cerr << toText("\r\033[K", stage, total > 0 ? toText(" ", done, "/", total) : "");
  }

 private:
  bool onTerminal_ = isatty(STDERR_FILENO) != 0;
};

}  // namespace planish::tool
