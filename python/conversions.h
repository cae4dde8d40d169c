// Turns what Python code passes to a recorded operation into what the C++ function takes.
#pragma once

#include "arrays.h"
#include "planish/operations.h"

namespace planish {

Array toArray(nanobind::handle object);
Size toSize(nanobind::handle object);
DType toDType(nanobind::handle object);
Index toIndex(nanobind::handle object);
Attribute toAttribute(nanobind::handle object);
int64_t toInteger(nanobind::handle object);

template <class T, template <class...> class Template>
inline constexpr bool kIs = false;
template <template <class...> class Template, class... Parts>
inline constexpr bool kIs<Template<Parts...>, Template> = true;

// None is an empty optional, and anything but a tuple or a list stands for a list of one.
template <class T>
T convert(nanobind::handle object) {
  namespace nb = nanobind;
  if constexpr (kIs<T, std::optional>) {
    return object.is_none() ? T() : T(convert<typename T::value_type>(object));
  } else if constexpr (kIs<T, std::vector>) {
    using Item = T::value_type;
    if (!nb::isinstance<nb::tuple>(object) && !nb::isinstance<nb::list>(object))
      return {convert<Item>(object)};
    T items;
    for (const nb::handle item : object) items.push_back(convert<Item>(item));
    return items;
  } else if constexpr (std::same_as<T, Array>) {
    return toArray(object);
  } else if constexpr (std::same_as<T, Size>) {
    return toSize(object);
  } else if constexpr (std::same_as<T, DType>) {
    return toDType(object);
  } else if constexpr (std::same_as<T, Index>) {
    return toIndex(object);
  } else if constexpr (std::same_as<T, int64_t>) {
    return toInteger(object);
  } else if constexpr (std::same_as<T, bool>) {
    return static_cast<bool>(nb::bool_(object));
  } else if constexpr (std::same_as<T, double>) {
    return static_cast<double>(nb::float_(object));
  } else {
    T text;
    if (!nb::try_cast(object, text)) fail("expected a string, not a ", nb::inst_name(object).c_str());
    return text;
  }
}

template <class>
using AnyObject = nanobind::handle;

template <class Result, class... Parameters>
auto converting(Result (*function)(Parameters...)) {
  return [function](AnyObject<Parameters>... objects) {
    return function(convert<std::decay_t<Parameters>>(objects)...);
  };
}

void bindOperations(nanobind::module_& module);
void bindExtensions(nanobind::module_& module);

}  // namespace planish
