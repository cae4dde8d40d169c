// Binds the C++ API as planish._native. The package around it holds the defaults and the documentation.
#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "devices.h"
#include "planish/planish.h"

namespace nb = nanobind;

namespace planish {
namespace {

using Path = std::filesystem::path;
using Array = nb::ndarray<nb::ro>;
using ReleaseGil = nb::call_guard<nb::gil_scoped_release>;

nb::dlpack::dtype dlpackType(DType dtype) {
  using Code = nb::dlpack::dtype_code;
  if (isSmallType(dtype)) fail(dtype, " cannot be passed by DLPack. Call numpy()");
  const Code code = dtype == DType::bf16      ? Code::Bfloat
                    : dtype == DType::boolean ? Code::Bool
                    : isFloat(dtype)          ? Code::Float
                    : isSignedInteger(dtype)  ? Code::Int
                                              : Code::UInt;
  return {static_cast<uint8_t>(code), static_cast<uint8_t>(8 * byteWidth(dtype)), 1};
}

std::pair<int, int> dlpackDevice(Device device) {
  if (!device.isHost() && device.kind != DeviceKind::cuda)
    fail("a tensor on ", device, " cannot be passed by DLPack. Call numpy()");
  return {device.isHost() ? nb::device::cpu::value : nb::device::cuda::value, device.ordinal};
}

DType dtypeOf(const Array& array) {
  for (const DTypeInfo& entry : kDTypes)
    if (!isSmallType(entry.dtype) && dlpackType(entry.dtype) == array.dtype()) return entry.dtype;
  fail("its element type is not supported");
}

Device deviceOf(const Array& array) {
  switch (array.device_type()) {
    case nb::device::cpu::value:
    case nb::device::cuda_host::value: return {};
    case nb::device::cuda::value:
    case nb::device::cuda_managed::value: return {DeviceKind::cuda, array.device_id()};
    default: fail("it is on a device that is neither the CPU nor CUDA's");
  }
}

// Shares the array's memory if it is dense.
Tensor importArray(nb::handle object) {
  if (nb::isinstance<Tensor>(object)) return nb::cast<Tensor>(object);
  const auto array = std::make_shared<Array>();
  if (!nb::try_cast(object, *array, false))
    fail("this ", nb::inst_name(object).c_str(), " cannot be read as an array of numbers");
  const TensorView view{dtypeOf(*array),
                        {array->shape_ptr(), array->ndim()},
                        const_cast<void*>(array->data()),
                        deviceOf(*array)};
  return Tensor::fromStrided(view, {array->stride_ptr(), array->ndim()}, array);
}

template <class Framework>
nb::object exportArray(const Tensor& tensor, DType as) {
  const nb::capsule owner(new Tensor(tensor), [](void* held) noexcept { delete static_cast<Tensor*>(held); });
  const auto [deviceType, deviceId] = dlpackDevice(tensor.device());
  const auto* shape = reinterpret_cast<const size_t*>(tensor.shape().data());
  return nb::cast(nb::ndarray<Framework>(tensor.data(), tensor.shape().size(), shape, owner, nullptr,
                                         dlpackType(as), deviceType, deviceId));
}

// The types of ml_dtypes are extensions that DLPack cannot carry, so they travel as unsigned integers, both
// ways.
DType carrierOf(DType dtype) {
  return dtype == DType::bf16 ? DType::u16 : isSmallType(dtype) ? DType::u8 : dtype;
}

nb::object toNumpy(const Tensor& tensor) {
  const DType dtype = tensor.dtype();
  nb::object array = exportArray<nb::numpy>(tensor, carrierOf(dtype));
  if (carrierOf(dtype) == dtype) return array;
  return array.attr("view")(nb::module_::import_("ml_dtypes").attr(nb::cast(info(dtype).name)));
}

Tensor fromBits(nb::handle bits, std::string_view name) {
  const auto source = std::make_shared<Tensor>(importArray(bits));
  const std::optional<DType> dtype = dtypeFromName(name);
  if (!dtype || source->dtype() != carrierOf(*dtype)) fail("the element type ", name, " is not supported");
  return Tensor::wrap(*dtype, source->shape(), source->data(), source->device(), source);
}

Feeds importFeeds(const nb::dict& arrays) {
  Feeds feeds;
  for (const auto [key, value] : arrays) {
    const std::string name = nb::str(key).c_str();
    try {
      feeds.emplace(name, importArray(value));
    } catch (const Error& error) {
      fail("input '", name, "': ", error.what());
    }
  }
  return feeds;
}

template <class Work>
auto withoutGil(const Work& work) {
  const nb::gil_scoped_release release;
  return work();
}

nb::dict byName(const Program& program, const std::vector<Tensor>& tensors) {
  nb::dict outputs;
  for (size_t index = 0; const Tensor& tensor : tensors)
    outputs[program.outputs()[index++].name.c_str()] =
        tensor.device().isHost() ? toNumpy(tensor) : nb::cast(tensor);
  return outputs;
}

nb::dict run(const Program& program, const nb::dict& arrays, State* state) {
  const Feeds feeds = importFeeds(arrays);
  return byName(program, withoutGil([&] { return program.run(feeds, state); }));
}

std::pair<nb::dict, AsyncRun> runAsync(const Program& program, const nb::dict& arrays, uintptr_t stream) {
  const Feeds feeds = importFeeds(arrays);
  const AsyncRun started = withoutGil([&] { return program.runAsync(feeds, std::bit_cast<void*>(stream)); });
  return {byName(program, started.outputs()), started};
}

double time(const Program& program, const nb::dict& arrays, int runs, State* state) {
  const Feeds feeds = importFeeds(arrays);
  return withoutGil([&] { return program.time(feeds, runs, state); });
}

nb::list profile(const Program& program, const nb::dict& arrays, int runs, State* state) {
  using namespace nb::literals;
  const Feeds feeds = importFeeds(arrays);
  const nb::handle makeDict(reinterpret_cast<PyObject*>(&PyDict_Type));
  nb::list steps;
  for (const StepProfile& step : withoutGil([&] { return program.profile(feeds, runs, state); }))
    steps.append(makeDict("label"_a = step.label, "kernel"_a = step.kernel, "seconds"_a = step.seconds,
                          "flops"_a = step.flops, "bytes"_a = step.bytes,
                          "description"_a = step.description));
  return steps;
}

nb::tuple shapeTuple(const Shape& shape) { return nb::tuple(nb::cast(shape)); }

void bindTensor(nb::module_& module) {
  nb::class_<Tensor>(module, "Tensor", "A dense array on a device, which other libraries take by DLPack.")
      .def_prop_ro("dtype", [](const Tensor& self) { return info(self.dtype()).name; })
      .def_prop_ro("shape", [](const Tensor& self) { return shapeTuple(self.shape()); })
      .def_prop_ro("device", [](const Tensor& self) { return self.device().name(); })
      .def(
          "to", [](const Tensor& self, std::string_view device) { return self.to(Device::parse(device)); },
          ReleaseGil())
      .def("numpy", [](const Tensor& self) { return toNumpy(withoutGil([&] { return self.to({}); })); })
      .def("__dlpack_device__", [](const Tensor& self) { return dlpackDevice(self.device()); })
      .def("__dlpack__",
           [](const Tensor& self, const nb::kwargs& options) {
             return exportArray<nb::array_api>(self, self.dtype()).attr("__dlpack__")(**options);
           })
      .def("__repr__", [](const Tensor& self) {
        return toText("<planish.Tensor ", self.dtype(), " ", shapeText(self.shape()), " on ",
                      self.device().name(), ">");
      });
  module.def("import_array", &importArray);
  module.def("from_bits", &fromBits);
}

void bindDescriptions(nb::module_& module) {
  nb::class_<TensorSpec>(module, "TensorSpec", "An input or an output, as a program declares it.")
      .def_ro("name", &TensorSpec::name)
      .def_prop_ro("dtype", [](const TensorSpec& self) { return info(self.dtype).name; })
      .def_prop_ro("shape", [](const TensorSpec& self) { return shapeTuple(self.shape); })
      .def_ro("axis_names", &TensorSpec::axisNames)
      .def("__repr__",
           [](const TensorSpec& self) { return toText("<", self.name, ": ", self.typeText(), ">"); });
  module.def("devices", [] {
    std::vector<std::string> names;
    for (const DeviceInfo& found : devices()) names.push_back(found.device.name());
    return names;
  });
}

void bindPrograms(nb::module_& module) {
  using Shapes = std::map<std::string, Shape>;
  using OptionalText = std::optional<std::string>;
  nb::class_<CompileOptions>(module, "CompileOptions")
      .def("__init__",
           [](CompileOptions* self, const std::vector<std::string>& targets, std::string_view precision,
              const Shapes& shapes, const std::vector<std::string>& outputs,
              const std::map<std::string, std::string>& state,
              const std::vector<std::string>& lastPositionOnly, const Path& dump) {
             new (self) CompileOptions{.targets = targets,
                                       .shapes = shapes,
                                       .precision = parsePrecision(precision),
                                       .outputs = outputs,
                                       .state = state,
                                       .lastPositionOnly = lastPositionOnly,
                                       .dumpDirectory = dump};
           });
  nb::class_<LoadOptions>(module, "LoadOptions")
      .def(
          "__init__",
          [](LoadOptions* self, const OptionalText& device, int threads, bool verifyWeights) {
            new (self) LoadOptions{device ? std::optional(Device::parse(*device)) : std::nullopt, threads,
                                   verifyWeights};
          },
          nb::arg().none(), nb::arg(), nb::arg());

  nb::class_<State>(module, "State", "What a program keeps from run to run, for one conversation.")
      .def_prop_ro("length", &State::length, ReleaseGil())
      .def("truncate", &State::truncate, ReleaseGil())
      .def("reset", &State::reset, ReleaseGil())
      .def("copy", [](const State& self) { return self; }, ReleaseGil());
  nb::class_<AsyncRun>(module, "AsyncRun").def("synchronize", &AsyncRun::synchronize, ReleaseGil());
  nb::class_<Program>(module, "Program")
      .def_prop_ro("inputs", &Program::inputs, nb::rv_policy::copy)
      .def_prop_ro("outputs", &Program::outputs, nb::rv_policy::copy)
      .def_prop_ro("device", [](const Program& self) { return self.device().name(); })
      .def_prop_ro("target", &Program::target)
      .def("run", &run, nb::arg(), nb::arg().none())
      .def("run_async", &runAsync)
      .def("time", &time, nb::arg(), nb::arg(), nb::arg().none())
      .def("profile", &profile, nb::arg(), nb::arg(), nb::arg().none())
      .def(
          "state",
          [](const Program& self, int64_t capacity, int64_t batch) { return State(self, capacity, batch); },
          ReleaseGil())
      .def("save", &Program::save, ReleaseGil());
  module.def("compile", &compile, ReleaseGil());
  module.def("compile_to_file", &compileToFile, ReleaseGil());
  module.def("load", &load, ReleaseGil());
}

}  // namespace
}  // namespace planish

NB_MODULE(_native, module) {  // NOLINT: the macro's own names.
  // A daemon thread may still hold a program when the interpreter ends.
  nb::set_leak_warnings(false);
  const nb::exception<planish::Error> error(module, "Error", PyExc_RuntimeError);
  error.attr("__module__") = "planish";
  planish::bindTensor(module);
  planish::bindDescriptions(module);
  planish::bindPrograms(module);
  planish::bindDevices(module);
}
