// Binds the C++ API as planish._native. The package around it holds the defaults and the documentation.
#include <nanobind/nanobind.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <algorithm>

#include "arrays.h"
#include "devices.h"
#include "planish/planish.h"
#include "planish/printable.h"

namespace nb = nanobind;

namespace planish {
namespace {

using Path = std::filesystem::path;
using ReleaseGil = nb::call_guard<nb::gil_scoped_release>;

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

nb::dict byName(const Program& program, const std::vector<Tensor>& tensors) {
  nb::dict outputs;
  for (size_t index = 0; const Tensor& tensor : tensors)
    outputs[program.outputs()[index++].name.c_str()] = exportResult(tensor);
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

nb::list runMany(const Program& program, const std::vector<nb::dict>& arrays, std::string_view mask) {
  std::vector<Feeds> requests(arrays.size());
  std::ranges::transform(arrays, requests.begin(), importFeeds);
  nb::list results;
  for (const std::vector<Tensor>& outputs : withoutGil([&] { return runBatch(program, requests, mask); }))
    results.append(byName(program, outputs));
  return results;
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
      .def("run_batch", &runMany)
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
  nb::register_exception_translator(
      [](const std::exception_ptr& exception, void* type) {
        try {
          std::rethrow_exception(exception);
        } catch (const planish::Error& thrown) {
          PyErr_SetString(static_cast<PyObject*>(type), planish::printable(thrown.what()).c_str());
        }
      },
      error.ptr());
  planish::bindTensor(module);
  planish::bindDescriptions(module);
  planish::bindPrograms(module);
  planish::bindDevices(module);
}
