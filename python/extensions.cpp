// Binds what stands on recording: custom operations, models, sparse matrices, processes and training.
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/variant.h>

#include <cstring>

#include "call.h"
#include "conversions.h"
#include "planish/planish.h"

namespace nb = nanobind;
using namespace nb::literals;

namespace planish {
namespace {

using ReleaseGil = nb::call_guard<nb::gil_scoped_release>;

// Any thread may copy or drop this.
std::shared_ptr<nb::object> shared(nb::handle object) {
  return {new nb::object(nb::borrow(object)), [](const nb::object* held) {
            const nb::gil_scoped_acquire gil;
            delete held;
          }};
}

// The function gets copies, which it may keep, and returns a list of Tensors.
HostFunction hostFunction(const std::string& name, nb::handle given) {
  return [name, function = shared(given)](std::span<const TensorView> inputs,
                                          std::span<const TensorView> outputs) {
    const nb::gil_scoped_acquire gil;
    nb::list arguments;
    for (const TensorView& input : inputs) arguments.append(exportResult(Tensor::copyOf(input)));
    const auto results = nb::cast<std::vector<Tensor>>((*function)(*arguments));
    if (results.size() != outputs.size())
      fail("function '", name, "' gave ", results.size(), " arrays in place of ", outputs.size());
    for (size_t index = 0; const TensorView& output : outputs) {
      const Tensor result = results[index++].to({});
      if (result.dtype() != output.dtype || !std::ranges::equal(result.shape(), output.shape))
        fail("function '", name, "' gave ", result.dtype(), " ", shapeText(result.shape()), " in place of ",
             output.dtype, " ", shapeText(output.shape));
      std::memcpy(output.data, result.data(), output.bytes());
    }
  };
}

OperatorDefinition operatorDefinition(nb::handle given) {
  return [function = shared(given)](const auto& inputs, const auto& attributes) {
    const nb::gil_scoped_acquire gil;
    nb::list arguments;
    for (const std::optional<Array>& input : inputs) arguments.append(input ? nb::cast(*input) : nb::none());
    try {
      return convert<Arrays>((*function)(*arguments, **nb::cast(attributes)));
    } catch (const nb::python_error& error) {
      // The importer then adds the node's name, and goes on to find any other faults.
      if (error.matches(nb::module_::import_("planish").attr("Error"))) fail(nb::str(error.value()).c_str());
      throw;
    }
  };
}

std::vector<ArrayType> arrayTypes(const nb::list& pairs) {
  std::vector<ArrayType> types;
  for (const nb::handle pair : pairs) types.push_back({toDType(pair[1]), convert<Extents>(pair[0])});
  return types;
}

void bindCustom(nb::module_& module) {
  module.def(
      "_register_function",
      [](const std::string& name, nb::handle function) {
        registerFunction(name, function.is_none() ? nullptr : hostFunction(name, function));
      },
      "name"_a, "function"_a.none());
  module.def(
      "register_operator",
      [](const std::string& name, nb::handle function) {
        registerOperator(name, function.is_none() ? nullptr : operatorDefinition(function));
      },
      "name"_a, "definition"_a.none());
  module.def("_call_function", [](const std::string& name, nb::handle inputs, const nb::list& results) {
    return callFunction(name, convert<Arrays>(inputs), arrayTypes(results));
  });
  module.def("_call_ptx", [](const std::string& code, const std::string& entry, nb::handle grid, int threads,
                             int sharedBytes, nb::handle inputs, const nb::list& results) {
    return callPtx({code, entry, convert<Extents>(grid), threads, sharedBytes}, convert<Arrays>(inputs),
                   arrayTypes(results));
  });
  nb::class_<Model>(module, "_Model")
      .def(nb::init<std::filesystem::path>())
      .def_prop_ro("input_names", &Model::inputNames)
      .def_prop_ro("output_names", &Model::outputNames)
      .def("weights", &Model::weights, ReleaseGil())
      .def("record", [](const Model& self, const nb::dict& given) {
        std::map<std::string, Array> arrays;
        for (const auto [name, value] : given) arrays.emplace(convert<std::string>(name), toArray(value));
        return self(arrays);
      });
}

void bindProcesses(nb::module_& module) {
  module.def("process_rank", &processRank, ReleaseGil());
  module.def("process_count", &processCount, ReleaseGil());
  module.def("_all_reduce", converting(allReduce));
  module.def("_all_gather", converting(allGather));
  module.def("_broadcast", converting(broadcast));
}

void bindSparse(nb::module_& module) {
  using Rows = const std::optional<Array>&;
  nb::class_<SparseMatrix>(module, "_Sparse")
      .def_static("from_coo", converting(+[](const Array& rows, const Array& columns, const Array& values,
                                             const Extents& shape) {
                    return SparseMatrix{rows, columns, values, shape.at(0), shape.at(1)};
                  }))
      .def_static("from_csr", converting(&SparseMatrix::fromCsr))
      .def("to_dense", &SparseMatrix::toDense)
      .def("times", [](const SparseMatrix& self, nb::handle dense) { return matmul(self, toArray(dense)); })
      .def("after", [](const SparseMatrix& self, nb::handle dense) { return matmul(toArray(dense), self); });
  module.def(
      "_histogram",
      [](nb::handle bins, nb::handle gradients, nb::handle hessians, nb::handle rows, nb::handle count) {
        const auto of = [&](const auto& matrix) {
          return histogram(matrix, toArray(gradients), toArray(hessians), convert<std::decay_t<Rows>>(rows),
                           toSize(count));
        };
        return nb::isinstance<SparseMatrix>(bins) ? of(nb::cast<SparseMatrix>(bins)) : of(toArray(bins));
      },
      nb::arg(), nb::arg(), nb::arg(), nb::arg().none(), nb::arg());
  module.def("_best_split", converting(bestSplit));
}

template <auto Method>
auto withBatch(Trainer& self, nb::handle function, const nb::tuple& batch) {
  const Call call(batch);
  call.requireComplete();
  const Trainer::Loss loss = [function](const Arrays& parameters, const Arrays& buffers,
                                        const Arrays& arrays) {
    return withPython([&] { return convert<Arrays>(function(parameters, buffers, arrays)); });
  };
  return recordingWithoutGil([&] { return (self.*Method)(loss, call.arguments); });
}

void bindTraining(nb::module_& module) {
  nb::class_<Trainer>(module, "_Trainer")
      .def(
          "__init__",
          [](Trainer* self, const NamedTensors& parameters, const NamedTensors& buffers, nb::handle given,
             nb::handle mixedPrecision, bool distributed, const CompileOptions& compile,
             const LoadOptions& load) {
            const auto number = [&](const char* name) {
              return convert<double>(nb::getattr(given, name, nb::float_(0.0)));
            };
            const Optimizer optimizer{static_cast<Optimizer::Kind>(toInteger(given.attr("_kind"))),
                                      number("lr"),
                                      number("weight_decay"),
                                      number("momentum"),
                                      number("beta1"),
                                      number("beta2"),
                                      number("eps")};
            new (self) Trainer(parameters, buffers, optimizer,
                               {convert<std::optional<DType>>(mixedPrecision), distributed, compile, load});
          },
          nb::arg(), nb::arg(), nb::arg(), nb::arg().none(), nb::arg(), nb::arg(), nb::arg())
      .def("step", &withBatch<&Trainer::step>)
      .def("program", &withBatch<&Trainer::program>)
      .def("estimate_memory", &withBatch<&Trainer::estimateMemory>)
      .def_prop_rw("learning_rate", &Trainer::learningRate, &Trainer::setLearningRate, ReleaseGil())
      .def("state", &Trainer::state, ReleaseGil())
      .def("save", &Trainer::save, ReleaseGil())
      .def("load", &Trainer::load, ReleaseGil());
}

}  // namespace

void bindExtensions(nb::module_& module) {
  bindCustom(module);
  bindProcesses(module);
  bindSparse(module);
  bindTraining(module);
}

}  // namespace planish
