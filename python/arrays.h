// Passes arrays between Python and C++ without copying them.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <optional>

#include "planish/tensor.h"

namespace planish {

// These share the array's memory if it is dense.
std::optional<Tensor> tryImportArray(nanobind::handle object);
Tensor importArray(nanobind::handle object);
// A NumPy array, or a Tensor if it is not on the host.
nanobind::object exportResult(const Tensor& tensor);
nanobind::tuple shapeTuple(const Shape& shape);

void bindTensor(nanobind::module_& module);

template <class Work>
auto withoutGil(const Work& work) {
  const nanobind::gil_scoped_release release;
  return work();
}

}  // namespace planish
