// Calls of functions that may have to be recorded first.
#pragma once

#include <bit>

#include "conversions.h"
#include "planish/jit.h"

namespace planish {

// A call's arguments, with what keeps them alive.
class Call {
 public:
  explicit Call(const nanobind::tuple& objects) : numbers_(objects.size()) {
    tensors_.reserve(objects.size());
    arguments.reserve(objects.size());
    views.reserve(objects.size());
    for (const nanobind::handle object : objects) {
      if (!add(object)) return;
      views.push_back(arguments.back().view);
    }
    isComplete = true;
  }

  void requireComplete() const {
    if (!isComplete) fail("argument ", arguments.size(), " cannot be read as an array of numbers");
  }

  std::vector<JitArgument> arguments;
  std::vector<TensorView> views;
  bool isComplete = false;

 private:
  bool add(nanobind::handle object) {
    auto& [real, integer] = numbers_[arguments.size()];
    if (PyFloat_CheckExact(object.ptr())) {
      real = PyFloat_AS_DOUBLE(object.ptr());
      arguments.push_back({{DType::f64, {}, &real}, true});
    } else if (PyLong_CheckExact(object.ptr())) {
      integer = toInteger(object);
      arguments.push_back({{DType::i64, {}, &integer}, true});
    } else {
      std::optional<Tensor> tensor = tryImportArray(object);
      if (!tensor || std::bit_cast<uintptr_t>(tensor->data()) % byteWidth(tensor->dtype()) != 0) return false;
      arguments.push_back({tensors_.emplace_back(std::move(*tensor)).view()});
    }
    return true;
  }

  std::vector<std::pair<double, int64_t>> numbers_;
  std::vector<Tensor> tensors_;
};

// Recording is tried again after a std::exception, but must not be after a KeyboardInterrupt or its like.
struct Interruption {
  nanobind::python_error error;
};

// Calls Python from within `recordingWithoutGil`.
template <class Work>
auto withPython(const Work& work) {
  const nanobind::gil_scoped_acquire gil;
  try {
    return work();
  } catch (nanobind::python_error& error) {
    if (error.matches(PyExc_Exception)) throw;
    throw Interruption{std::move(error)};  // NOLINT(*-exception-baseclass): see above
  }
}

template <class Work>
auto recordingWithoutGil(const Work& work) try {
  return withoutGil(work);
} catch (Interruption& interruption) {
  throw std::move(interruption.error);
}

}  // namespace planish
