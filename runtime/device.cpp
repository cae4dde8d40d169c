// Reading and writing the names of devices.
#include "planish/device.h"

#include <algorithm>
#include <cctype>
#include <charconv>

#include "planish/text.h"
#include "runtime/backends.h"

namespace planish {
namespace {

// In lower case, and without spaces around it.
std::string normalised(std::string_view text) {
  constexpr std::string_view kSpaces = " \t\r\n";
  text.remove_prefix(std::min(text.find_first_not_of(kSpaces), text.size()));
  std::string plain(text.substr(0, text.find_last_not_of(kSpaces) + 1));
  for (char& letter : plain) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  return plain;
}

// Negative if `text` is not a number.
int ordinalOf(std::string_view text) {
  int ordinal = -1;
  const char* start = std::to_address(text.begin());
  const char* end = std::to_address(text.end());
  return std::from_chars(start, end, ordinal).ptr == end ? ordinal : -1;
}

}  // namespace

Device Device::parse(std::string_view text) {
  const std::string plain = normalised(text);
  const size_t colon = plain.find(':');
  std::string name = plain.substr(0, colon);
  if (name == "mps") name = "metal";
  const int ordinal = colon == std::string::npos ? 0 : ordinalOf(plain.substr(colon + 1));

  std::vector<std::string> forms;
  for (size_t number = 0; number < backendCount(); ++number) {
    const auto kind = static_cast<DeviceKind>(number);
    const Backend& backend = backendOf(kind);
    const bool isUnique = kind == DeviceKind::cpu || kind == DeviceKind::automatic;
    if (backend.name == name && (isUnique ? ordinal == 0 : ordinal >= 0)) return {kind, ordinal};
    forms.push_back(backend.isNumbered ? backend.name + "[:N]" : backend.name);
  }
  fail("unknown device '", text, "': expected one of ", joined(forms));
}

std::string Device::name() const {
  const Backend& backend = backendOf(kind);
  return backend.isNumbered || ordinal != 0 ? toText(backend.name, ":", ordinal) : backend.name;
}

}  // namespace planish
