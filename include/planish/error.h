// The one exception type that carries a user's error to the edge of the API.
#pragma once

#include <sstream>
#include <stdexcept>
#include <string>

#define PLANISH_EXPORT __attribute__((visibility("default")))

namespace planish {

class PLANISH_EXPORT Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

template <class... Parts>
std::string toText(const Parts&... parts) {
  std::ostringstream text;
  (text << ... << parts);
  return text.str();
}

template <class... Parts>
[[noreturn]] void fail(const Parts&... parts) {
  throw Error(toText(parts...));
}

}  // namespace planish
