// Names come from a model, so they may hold anything, such as a terminal's commands.
#pragma once

#include <string>
#include <string_view>

#include "planish/error.h"

namespace planish {

// Writes control characters, and bytes that are not UTF-8, as \x1B. A line break stays if an indent follows,
// as in a list of problems, so that no line can pass for a message of its own.
PLANISH_EXPORT std::string printable(std::string_view text);

}  // namespace planish
