#include "devices.h"

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <chrono>
#include <deque>

#include "planish/planish.h"

namespace nb = nanobind;

namespace planish {
namespace {

using Path = std::filesystem::path;
using ReleaseGil = nb::call_guard<nb::gil_scoped_release>;

template <class Class>
nb::class_<Class> bound() {
  return nb::borrow<nb::class_<Class>>(nb::type<Class>());
}

DType dtypeNamed(std::string_view name) {
  const std::optional<DType> dtype = dtypeFromName(name);
  if (!dtype) fail("unknown dtype '", name, "'");
  return *dtype;
}

// NumPy's dtypes and scalar types stand for their names.
DType dtypeOf(nb::handle dtype) {
  if (nb::isinstance<nb::str>(dtype)) return dtypeNamed(nb::cast<std::string_view>(dtype));
  return dtypeOf(nb::module_::import_("numpy").attr("dtype")(dtype).attr("name"));
}

template <auto Question>
bool asking(const Capabilities& self, const std::string& subject, nb::handle dtype) {
  return (self.*Question)(subject, dtypeOf(dtype));
}

void bindCapabilities(nb::module_& module) {
  using Self = const Capabilities&;
  nb::class_<Capabilities>(module, "Capabilities", "What a device's driver and the compiler can do together.")
      .def_prop_ro("name", [](Self self) { return self.device.name(); })
      .def_prop_ro("present", &Capabilities::isPresent)
      .def_ro("why_absent", &Capabilities::whyAbsent)
      .def_prop_ro("type", [](Self self) { return nameOf(self.type); })
      .def_ro("model", &Capabilities::model)
      .def_ro("version", &Capabilities::version)
      .def_ro("target", &Capabilities::target)
      .def_ro("features", &Capabilities::features)
      .def_ro("processors", &Capabilities::processors)
      .def_ro("threads", &Capabilities::threads)
      .def_ro("total_bytes", &Capabilities::totalBytes)
      .def_ro("free_bytes", &Capabilities::freeBytes)
      .def_ro("max_rank", &Capabilities::maxRank)
      .def_ro("max_tensor_bytes", &Capabilities::maxTensorBytes)
      .def_prop_ro("dtypes",
                   [](Self self) {
                     nb::list names;
                     for (const DType dtype : self.dtypes) names.append(info(dtype).name);
                     return names;
                   })
      .def_ro("simd", &Capabilities::simd)
      .def_ro("tensor_cores", &Capabilities::tensorCores)
      .def_ro("subgroup_size", &Capabilities::subgroupSize)
      .def_ro("jit", &Capabilities::jit)
      .def_ro("autodiff", &Capabilities::autodiff)
      .def_ro("batching", &Capabilities::batching)
      .def_ro("sparse", &Capabilities::sparse)
      .def_ro("mixed_precision", &Capabilities::mixedPrecision)
      .def_ro("distributed", &Capabilities::distributed)
      .def_ro("onnx_operators", &Capabilities::onnxOperators)
      .def_ro("operations", &Capabilities::operations)
      .def_ro("reductions", &Capabilities::reductions)
      .def("supports", asking<&Capabilities::supports>, nb::arg("operation"), nb::arg("dtype") = "float32")
      .def("supports_reduction", asking<&Capabilities::supportsReduction>, nb::arg("reduction"),
           nb::arg("dtype") = "float32")
      .def("supports_einsum", asking<&Capabilities::supportsEinsum>, nb::arg("equation"),
           nb::arg("dtype") = "float32")
      .def("summary", &Capabilities::summary)
      .def("__repr__", &Capabilities::summary);
  module.def(
      "capabilities", [](std::string_view device) { return capabilities(Device::parse(device)); },
      nb::arg("device") = "cpu", ReleaseGil());
  module.def(
      "why_cannot_execute_on",
      [](const Path& file, std::string_view device) {
        return whyCannotExecuteOn(file, Device::parse(device));
      },
      ReleaseGil());
  module.def("device_name", [](std::string_view text) { return Device::parse(text).name(); });
}

void bindMemory(nb::module_& module) {
  nb::class_<MemoryUse>(module, "MemoryUse", "What planish holds on a device.")
      .def_ro("used_bytes", &MemoryUse::usedBytes)
      .def_ro("peak_bytes", &MemoryUse::peakBytes)
      .def_ro("free_bytes", &MemoryUse::freeBytes)
      .def_ro("limit_bytes", &MemoryUse::limitBytes)
      .def("__repr__", [](const MemoryUse& self) {
        return toText("<", self.usedBytes, " bytes used, ", self.peakBytes, " at the peak>");
      });
  nb::class_<MemoryEstimate>(module, "MemoryEstimate", "What one run needs, beside its inputs.")
      .def_ro("weight_bytes", &MemoryEstimate::weightBytes)
      .def_ro("working_bytes", &MemoryEstimate::workingBytes)
      .def_ro("output_bytes", &MemoryEstimate::outputBytes)
      .def_prop_ro("total_bytes", &MemoryEstimate::totalBytes)
      .def_ro("complete", &MemoryEstimate::isComplete)
      .def("__repr__", [](const MemoryEstimate& self) {
        return toText("<", self.isComplete ? "" : "at least ", self.totalBytes(), " bytes>");
      });
  module.def(
      "memory_use", [](std::string_view device) { return memoryUse(Device::parse(device)); },
      nb::arg("device") = "cpu", ReleaseGil());
  module.def(
      "reset_peak_memory", [](std::string_view device) { resetPeakMemory(Device::parse(device)); },
      nb::arg("device") = "cpu");
  module.def(
      "set_memory_limit",
      [](std::string_view device, std::optional<int64_t> bytes) {
        setMemoryLimit(Device::parse(device), bytes);
      },
      nb::arg("device"), nb::arg("limit_bytes").none());
  bound<Program>().def(
      "estimate_memory",
      [](const Program& self, const std::map<std::string, Shape>& given) {
        for (const auto& [name, shape] : given) inputIndex(self.inputs(), name);
        std::vector<Shape> shapes;
        for (const TensorSpec& spec : self.inputs())
          shapes.push_back(given.contains(spec.name) ? given.at(spec.name) : spec.shape);
        return self.estimateMemory(shapes);
      },
      ReleaseGil());
}

void bindPointers(nb::module_& module) {
  bound<Tensor>().def_prop_ro("data_ptr",
                              [](const Tensor& self) { return std::bit_cast<uintptr_t>(self.data()); });
  module.def(
      "from_pointer",
      [](uintptr_t address, const Shape& shape, nb::handle dtype, std::string_view device, nb::handle owner) {
        const std::shared_ptr<void> held(owner.inc_ref().ptr(), [](PyObject* object) {
          if (!nb::is_alive()) return;
          const nb::gil_scoped_acquire gil;
          Py_DECREF(object);
        });
        const Device place = Device::parse(device);
        if (!place.isHost()) memoryUse(place);  // An absent device fails now.
        Tensor tensor = Tensor::wrap(dtypeOf(dtype), shape, std::bit_cast<void*>(address), place, held);
        if (tensor.bytes() > 0 && address == 0) fail("cannot wrap a null pointer as ", shapeText(shape));
        return tensor;
      },
      nb::arg("address"), nb::arg("shape"), nb::arg("dtype"), nb::arg("device") = "cpu",
      nb::arg("owner").none() = nb::none(), "A tensor over dense memory, which `owner` may keep alive.");
}

void bindSelection(nb::module_& module) {
  nb::class_<DeviceRecord>(module, "DeviceRecord", "A device that was considered, and its tracked times.")
      .def_prop_ro("device", [](const DeviceRecord& self) { return self.device.name(); })
      .def_ro("why_not", &DeviceRecord::whyNot)
      .def_ro("runs", &DeviceRecord::runs)
      .def_ro("total_seconds", &DeviceRecord::totalSeconds)
      .def_ro("estimated_seconds", &DeviceRecord::estimatedSeconds)
      .def_ro("predicted_seconds", &DeviceRecord::predictedSeconds)
      .def("__repr__", [](const DeviceRecord& self) {
        return toText("<", self.device, ": ",
                      self.whyNot.empty() ? toText(self.runs, " tracked runs") : self.whyNot, ">");
      });
  nb::class_<Selection>(module, "Selection", "The device of a program's latest run, and why.")
      .def_prop_ro("device", [](const Selection& self) { return self.device.name(); })
      .def_ro("reason", &Selection::reason)
      .def_ro("devices", &Selection::devices, nb::rv_policy::copy)
      .def("__repr__",
           [](const Selection& self) { return toText("<", self.device, ", since ", self.reason, ">"); });
  bound<Program>().def("selection", &Program::selection, ReleaseGil());
}

// The names are those of the package's keyword arguments.
void bindOptions() {
  bound<CompileOptions>()
      .def("set_max_instruction_set",
           [](CompileOptions& self, const std::string& name) { self.maxInstructionSet = name; })
      .def("set_subgroups", [](CompileOptions& self, bool allowed) { self.subgroups = allowed; })
      .def("set_tensor_cores", [](CompileOptions& self, bool allowed) { self.tensorCores = allowed; })
      .def("set_tune", [](CompileOptions& self, bool tunes) { self.tune = tunes; })
      .def("set_cache", [](CompileOptions& self, bool enabled) { self.cache.enabled = enabled; })
      .def("set_cache", [](CompileOptions& self, const Path& folder) { self.cache.directory = folder; })
      .def("set_cache_bytes", [](CompileOptions& self, int64_t bytes) { self.cache.maxBytes = bytes; });
  bound<LoadOptions>()
      .def("set_order",
           [](LoadOptions& self, const std::vector<std::string>& names) {
             for (const std::string& name : names) self.selection.order.push_back(Device::parse(name));
           })
      .def("set_preset",
           [](LoadOptions& self, std::string_view name) { self.selection.preset = parsePreset(name); })
      .def("set_pipeline_cache", [](LoadOptions& self, const Path& folder) { self.pipelineCache = folder; })
      .def("set_allow_fallback",
           [](LoadOptions& self, bool allowed) { self.selection.allowFallback = allowed; });
}

unsigned long mainThread = 0;

// Runs Python's signal handlers now and then. If one raises, its exception stays set.
bool isInterrupted() {
  using Clock = std::chrono::steady_clock;
  static Clock::time_point nextLook;
  if (PyThread_get_thread_ident() != mainThread || Clock::now() < nextLook) return false;
  const nb::gil_scoped_acquire gil;
  nextLook = Clock::now() + std::chrono::milliseconds(50);
  return PyErr_CheckSignals() != 0;
}

using Flag = std::shared_ptr<std::atomic<bool>>;
struct Cancellation {
  Flag flag = std::make_shared<std::atomic<bool>>();
};
struct EnteredCancellation {
  explicit EnteredCancellation(Flag entered) : flag(std::move(entered)), scope(*flag) {}
  Flag flag;
  CancelScope scope;
};
thread_local std::deque<EnteredCancellation> entered;

void bindCancelling(nb::module_& module) {
  const nb::exception<Cancelled> cancelled(module, "Cancelled", module.attr("Error"));
  cancelled.attr("__module__") = "planish";
  nb::register_exception_translator([](const std::exception_ptr& exception, void*) {
    try {
      std::rethrow_exception(exception);
    } catch (const Cancelled&) {
      if (PyErr_Occurred() == nullptr) throw;
    }
  });
  mainThread = nb::cast<unsigned long>(nb::module_::import_("threading").attr("main_thread")().attr("ident"));
  setInterruptCheck(isInterrupted);

  nb::class_<Cancellation>(module, "Cancellation",
                           "Compiles and loops within `with` stop once any thread cancels it.")
      .def(nb::init<>())
      .def("cancel", [](const Cancellation& self) { *self.flag = true; })
      .def("__enter__",
           [](nb::handle self) {
             entered.emplace_back(nb::cast<const Cancellation&>(self).flag);
             return self;
           })
      .def("__exit__", [](const Cancellation& self, const nb::args&) {
        if (entered.empty() || entered.back().flag != self.flag)
          fail("a Cancellation must be left on the thread that entered it, the innermost first");
        entered.pop_back();
      });
}

}  // namespace

void bindDevices(nb::module_& module) {
  bindCapabilities(module);
  bindMemory(module);
  bindPointers(module);
  bindSelection(module);
  bindOptions();
  bindCancelling(module);
}

}  // namespace planish
