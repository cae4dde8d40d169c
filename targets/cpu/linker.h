#pragma once

#include <string>
#include <vector>

namespace planish::cpu {

// Links ELF objects into a shared object that imports nothing.
std::string linkSharedObject(const std::vector<std::string>& objects);

}  // namespace planish::cpu
