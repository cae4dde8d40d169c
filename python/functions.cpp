// Binds what takes a function: jit's cache, control flow, gradients and batching. All of it sees flat lists.
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/pair.h>

#include "call.h"
#include "planish/transforms.h"

namespace nb = nanobind;

namespace planish {
namespace {

// `function` returns the arrays, their names and a label. `inputNames` is a function too.
JitBody bodyOf(nb::handle function, nb::handle inputNames) {
  const auto call = [function](const Arrays& arguments) {
    return withPython([&] {
      const nb::object given = function(arguments);
      return JitResults{convert<Arrays>(given[0]), nb::cast<std::vector<std::string>>(given[1]),
                        toInteger(given[2])};
    });
  };
  return {call, nb::cast<std::vector<std::string>>(inputNames())};
}

// The recording's label, then the results.
nb::object runEntry(const JitCache::Entry& entry, const Call& call) {
  const std::vector<Tensor> tensors = withoutGil([&] { return entry.program.run(call.views); });
  nb::list results;
  results.append(entry.recording.label());
  for (const Tensor& tensor : tensors) results.append(exportResult(tensor));
  return results;
}

std::shared_ptr<const JitCache::Entry> entryFor(const JitCache& cache, const Call& call, nb::handle function,
                                                nb::handle names) {
  call.requireComplete();
  const JitBody body = bodyOf(function, names);
  return recordingWithoutGil([&] { return cache.findOrCompile(call.arguments, body); });
}

void bindJit(nb::module_& module) {
  using ReleaseGil = nb::call_guard<nb::gil_scoped_release>;
  nb::class_<Recording>(module, "_Recording")
      .def("text", &Recording::text)
      .def("compile",
           [](const Recording& self, const CompileOptions& options, const LoadOptions& loadOptions) {
             return withoutGil([&] { return self.compile(options, loadOptions); });
           })
      .def("save", &Recording::save, ReleaseGil());
  module.def("_record", [](const nb::tuple& examples, nb::handle function, nb::handle names) {
    const Call call(examples);
    call.requireComplete();
    const JitBody body = bodyOf(function, names);
    return recordingWithoutGil([&] { return record(body, call.arguments); });
  });
  nb::class_<JitCache>(module, "_JitCache")
      .def(nb::init<CompileOptions, LoadOptions>())
      .def("run_if_ready",
           [](const JitCache& self, const nb::tuple& objects) -> nb::object {
             if (isRecording()) return nb::none();
             const Call call(objects);
             const auto entry = call.isComplete ? self.find(call.arguments) : nullptr;
             return entry ? runEntry(*entry, call) : nb::none();
           })
      .def("run",
           [](const JitCache& self, const nb::tuple& objects, nb::handle function, nb::handle names) {
             const Call call(objects);
             return runEntry(*entryFor(self, call, function, names), call);
           })
      .def("program",
           [](const JitCache& self, const nb::tuple& objects, nb::handle function, nb::handle names) {
             return entryFor(self, Call(objects), function, names)->program;
           })
      .def_prop_ro("record_count", &JitCache::recordCount)
      .def_prop_ro("compile_count", &JitCache::compileCount);
  module.def("_is_recording", &isRecording);
}

ArrayFunction arrayFunction(nb::handle function) {
  return [function](const Arrays& arguments) { return convert<Arrays>(function(arguments)); };
}

void bindTransforms(nb::module_& module) {
  module.def("_cond", [](nb::handle condition, nb::handle ifTrue, nb::handle ifFalse) {
    return cond(
        toArray(condition), [&] { return convert<Arrays>(ifTrue()); },
        [&] { return convert<Arrays>(ifFalse()); });
  });
  module.def("_while", [](nb::handle goesOn, nb::handle body, nb::handle initial) {
    return whileLoop([&](const Arrays& values) { return toArray(goesOn(values)); }, arrayFunction(body),
                     convert<Arrays>(initial));
  });
  struct Placement {
    Device device;
    std::unique_ptr<OnDevice> scope;
  };
  nb::class_<Placement>(module, "on_device", "What is recorded in this `with` block runs on the device.")
      .def("__init__",
           [](Placement* self, const std::string& device) { new (self) Placement{Device::parse(device)}; })
      .def("__enter__",
           [](Placement& self) {
             if (self.scope) fail("on_device: this one is in use already");
             self.scope = std::make_unique<OnDevice>(self.device);
           })
      .def("__exit__", [](Placement& self, const nb::args& /*error*/) { self.scope.reset(); });
  module.def("_vjp", [](nb::handle function, nb::handle arguments) {
    const Linearization linear = vjp(arrayFunction(function), convert<Arrays>(arguments));
    const auto pullBack = [pullBack = linear.pullBack](nb::handle weights) {
      return pullBack(convert<std::vector<std::optional<Array>>>(weights));
    };
    return nb::make_tuple(linear.results, nb::cpp_function(pullBack));
  });
  module.def("_value_and_grad", [](nb::handle function, nb::handle arguments) {
    const auto [results, gradients] = valueAndGrad(arrayFunction(function), convert<Arrays>(arguments));
    return std::pair(results, gradients);
  });
  module.def("_vmap", [](nb::handle function, nb::handle batches) {
    return vmap(arrayFunction(function), convert<Arrays>(batches));
  });
}

}  // namespace
}  // namespace planish

NB_MODULE(_recording, module) {  // NOLINT: the macro's own names.
  nb::module_::import_("planish._native");
  planish::bindOperations(module);
  planish::bindJit(module);
  planish::bindTransforms(module);
  planish::bindExtensions(module);
}
