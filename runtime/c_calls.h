// What each function of the C API does at its edge.
#pragma once

#include <exception>
#include <span>
#include <string>

#include "planish/dtype.h"
#include "planish/error.h"
#include "planish/printable.h"
#include "planish/runtime.h"

namespace planish {

inline thread_local std::string lastError;

template <class Body>
planish_status guarded(const Body& body) noexcept {
  try {
    body();
    return PLANISH_OK;
  } catch (const std::exception& error) {
    lastError = printable(error.what());
    return PLANISH_ERROR;
  }
}

template <class Pointee>
Pointee& required(Pointee* pointer, const char* name) {
  if (pointer == nullptr) fail("the argument '", name, "' is null");
  return *pointer;
}

template <class Element>
std::span<Element> requiredArray(Element* first, size_t count, const char* name) {
  return count == 0 ? std::span<Element>() : std::span(&required(first, name), count);
}

inline DType requiredDType(int32_t number) {
  const std::optional<DType> dtype = dtypeFromNumber(number);
  if (!dtype) fail("unknown dtype ", number);
  return *dtype;
}

}  // namespace planish
