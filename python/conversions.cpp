#include "conversions.h"

#include <algorithm>

namespace nb = nanobind;

namespace planish {
namespace {

bool isSequence(nb::handle object) {
  return nb::isinstance<nb::tuple>(object) || nb::isinstance<nb::list>(object);
}

bool holdsRecorded(nb::handle object) {
  if (!isSequence(object)) return nb::isinstance<Array>(object) || nb::isinstance<Size>(object);
  return std::any_of(object.begin(), object.end(), holdsRecorded);
}

}  // namespace

int64_t toInteger(nb::handle object) {
  const Py_ssize_t number = PyNumber_AsSsize_t(object.ptr(), PyExc_OverflowError);
  if (number == -1 && PyErr_Occurred() != nullptr) throw nb::python_error();
  return number;
}

Array toArray(nb::handle object) {
  if (nb::isinstance<Array>(object)) return nb::cast<Array>(object);
  if (nb::isinstance<Size>(object)) return nb::cast<Size>(object);
  if (PyBool_Check(object.ptr())) return object.ptr() == Py_True;
  if (PyFloat_CheckExact(object.ptr())) return nb::cast<double>(object);
  if (int64_t number = 0; PyLong_CheckExact(object.ptr()) && nb::try_cast(object, number)) return number;
  if (holdsRecorded(object)) return stack(convert<Arrays>(object));
  return nb::cast<Tensor>(nb::module_::import_("planish").attr("tensor")(object));
}

Size toSize(nb::handle object) {
  if (nb::isinstance<Size>(object)) return nb::cast<Size>(object);
  // A number that was passed to the function becomes a constant of it, which makes for better code.
  if (nb::isinstance<Array>(object) && !nb::cast<Array>(object).parameterType())
    return Size(nb::cast<Array>(object));
  return toInteger(object);
}

DType toDType(nb::handle object) {
  // NumPy knows some of our names only once ml_dtypes is imported, which is slow.
  if (std::string given; nb::try_cast(object, given))
    if (const std::optional<DType> named = dtypeFromName(given)) return *named;
  const auto name = nb::cast<std::string>(nb::module_::import_("numpy").attr("dtype")(object).attr("name"));
  const std::optional<DType> dtype = dtypeFromName(name);
  if (!dtype) fail("the element type ", name, " is not supported");
  return *dtype;
}

Index toIndex(nb::handle object) {
  if (object.is_none()) return NewAxis();
  if (nb::isinstance<nb::ellipsis>(object)) return Ellipsis();
  if (!nb::isinstance<nb::slice>(object)) return toArray(object);
  return Slice{convert<std::optional<Size>>(object.attr("start")),
               convert<std::optional<Size>>(object.attr("stop")),
               convert<std::optional<int64_t>>(object.attr("step")).value_or(1)};
}

Attribute toAttribute(nb::handle object) {
  if (nb::isinstance<nb::str>(object)) return nb::cast<std::string>(object);
  const auto isInteger = [](nb::handle item) {
    return nb::isinstance<Array>(item) ? !isFloat(nb::cast<Array>(item).dtype())
                                       : PyIndex_Check(item.ptr()) != 0;
  };
  if (!isSequence(object)) return isInteger(object) ? Attribute(toInteger(object)) : convert<double>(object);
  if (std::all_of(object.begin(), object.end(), isInteger)) return convert<std::vector<int64_t>>(object);
  return convert<std::vector<double>>(object);
}

}  // namespace planish
