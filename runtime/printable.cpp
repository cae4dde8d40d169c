#include "planish/printable.h"

#include <flatbuffers/util.h>

#include <utility>

namespace planish {

std::string printable(std::string_view text) {
  // The decoder stops at the null that ends a string.
  const std::string whole(text);
  std::string shown;
  for (const char* at = whole.c_str(); at < whole.c_str() + whole.size();) {
    const char* next = at;
    const int code = flatbuffers::FromUTF8(&next);
    if ((code >= ' ' && code < 0x7F) || code >= 0xA0 || (code == '\n' && *next == ' '))
      shown.append(std::exchange(at, next), next);
    else
      shown += "\\x" + flatbuffers::IntToStringHex(static_cast<unsigned char>(*at++), 2);
  }
  return shown;
}

}  // namespace planish
