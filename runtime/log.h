// Messages on standard error for those who ask, with PLANISH_LOG=info or PLANISH_LOG=debug.
#pragma once

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <string_view>

#include "planish/printable.h"

namespace planish {

enum class LogLevel : uint8_t { info, debug };

inline bool logEnabled(LogLevel level) {
  const char* variable = std::getenv("PLANISH_LOG");
  const std::string_view setting = variable != nullptr ? variable : "";
  return setting == "debug" || (setting == "info" && level == LogLevel::info);
}

template <class... Parts>
void log(LogLevel level, const Parts&... parts) {
  if (logEnabled(level)) std::fputs((printable(toText("planish: ", parts...)) + '\n').c_str(), stderr);
}

}  // namespace planish
