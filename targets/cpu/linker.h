#pragma once

#include <string>
#include <vector>

namespace planish::cpu {

// A static library.
std::string archiveOf(const std::vector<std::string>& objects);

// Links ELF objects into a shared object that imports nothing.
std::string linkSharedObject(const std::vector<std::string>& objects);

// Links WebAssembly objects into a module that imports nothing. It exports these functions, its memory, and
// `__heap_base`, where its own data ends.
std::string linkWasmModule(const std::vector<std::string>& objects,
                           const std::vector<std::string>& functions);

}  // namespace planish::cpu
