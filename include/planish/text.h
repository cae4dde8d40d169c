// Lists in messages.
#pragma once

#include <functional>
#include <sstream>
#include <string>

namespace planish {

// "a, b, c"
template <class Range, class Projection = std::identity>
std::string joined(const Range& items, Projection project = {}) {
  std::ostringstream text;
  const char* separator = "";
  for (const auto& item : items) {
    text << separator << std::invoke(project, item);
    separator = ", ";
  }
  return text.str();
}

// "'a', 'b'", for anything with a `name`.
template <class Range>
std::string quotedNames(const Range& items) {
  return joined(items, [](const auto& item) { return "'" + item.name + "'"; });
}

}  // namespace planish
