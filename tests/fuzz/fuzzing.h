// What the fuzzers share. Each defines `readInput`, which may throw planish::Error and nothing else.
#pragma once

#include <string_view>

#include "planish/error.h"
#include "runtime/os.h"

namespace planish {

void readInput(std::string_view input);

// Gives a path at which the bytes can be read, for as long as the file lives.
inline std::filesystem::path pathWith(const File& file, std::string_view bytes) {
  file.writeAt(0, std::as_bytes(std::span(bytes)));
  return file.path();
}

}  // namespace planish

// NOLINTBEGIN: the sanitizers choose these names, and each program includes this once.
// LLVM's allocators poison memory in code that has the sanitizer, and never clear it in code that has not.
extern "C" PLANISH_EXPORT const char* __asan_default_options() {
  return "allow_user_poisoning=0:detect_container_overflow=0:allocator_may_return_null=1";
}

extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) try {
  planish::readInput({data, size});
  return 0;
} catch (const planish::Error&) {
  return 0;
}
// NOLINTEND
