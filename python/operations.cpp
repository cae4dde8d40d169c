// Binds Array, Size and the operations on them as planish._recording.
#include "conversions.h"
#include "planish/transforms.h"

namespace nb = nanobind;
using namespace nb::literals;

namespace planish {
namespace {

void bindElementwise(nb::module_& module) {
  for (const auto& [name, operands] : elementwiseOperations()) {
    if (operands == 1)
      module.def(name.c_str(), [name](nb::handle x) { return elementwise(name, {toArray(x)}); });
    else
      module.def(name.c_str(),
                 [name](nb::handle a, nb::handle b) { return elementwise(name, {toArray(a), toArray(b)}); });
  }
  module.def("_elementwise", converting(elementwise), "name"_a, "operands"_a);
  module.def("astype", converting(astype), "x"_a, "dtype"_a);
  module.def("where", converting(where), "condition"_a, "a"_a, "b"_a);
  module.def("leaky_relu", converting(leakyRelu), "x"_a, "slope"_a = 0.01);
  module.def(
      "asarray",
      [](nb::handle x, nb::handle dtype) {
        return dtype.is_none() ? toArray(x) : astype(toArray(x), toDType(dtype));
      },
      "x"_a, "dtype"_a = nb::none());
  module.def(
      "_onnx_operator", [](const std::string& name, nb::handle inputs, const nb::dict& given, int outputs) {
        std::map<std::string, Attribute> attributes;
        for (const auto [key, value] : given)
          attributes.emplace(nb::cast<std::string>(key), toAttribute(value));
        return onnxOperator(name, convert<std::vector<std::optional<Array>>>(inputs), attributes, outputs);
      });
}

void bindReductions(nb::module_& module) {
  const auto allAxes = "axis"_a = nb::none();
  const auto keepsNone = "keepdims"_a = false;
  for (const std::string& name : reductions())
    module.def(
        name.c_str(),
        [name](nb::handle x, nb::handle axes, bool keepAxes) {
          return reduce(name, toArray(x), convert<Axes>(axes), keepAxes);
        },
        "x"_a, allAxes, nb::kw_only(), keepsNone);
  module.def("var", converting(variance), "x"_a, allAxes, nb::kw_only(), keepsNone, "ddof"_a = 0);
  module.def("argmin", converting(argmin), "x"_a, allAxes, nb::kw_only(), keepsNone);
  module.def("argmax", converting(argmax), "x"_a, allAxes, nb::kw_only(), keepsNone);
  module.def("cumsum", converting(cumsum), "x"_a, allAxes);
  module.def("cumprod", converting(cumprod), "x"_a, allAxes);
  module.def("sort", converting(sort), "x"_a, "axis"_a = -1, nb::kw_only(), "descending"_a = false);
  module.def("argsort", converting(argsort), "x"_a, "axis"_a = -1, nb::kw_only(), "descending"_a = false);
  module.def("top_k", converting(topK), "x"_a, "k"_a, "axis"_a = -1);
  module.def("matmul", converting(matmul), "a"_a, "b"_a);
  module.def("einsum", [](const std::string& equation, const nb::args& operands) {
    return einsum(equation, convert<Arrays>(operands));
  });
}

void bindShapes(nb::module_& module) {
  module.def("full", converting(full), "shape"_a, "fill_value"_a, "dtype"_a = nb::none());
  module.def("_integer_range", converting(arange));
  module.def("reshape", converting(reshape), "x"_a, "shape"_a);
  module.def("transpose", converting(transpose), "x"_a, "axes"_a = nb::none());
  module.def("moveaxis", converting(moveaxis), "x"_a, "source"_a, "destination"_a);
  module.def("swapaxes", converting(swapaxes), "x"_a, "axis1"_a, "axis2"_a);
  module.def("expand_dims", converting(expandDims), "x"_a, "axis"_a);
  module.def("squeeze", converting(squeeze), "x"_a, "axis"_a = nb::none());
  module.def("broadcast_to", converting(broadcastTo), "x"_a, "shape"_a);
  module.def("flip", converting(flip), "x"_a, "axis"_a = nb::none());
  module.def("tile", converting(tile), "x"_a, "reps"_a);
  module.def("concatenate", converting(concatenate), "arrays"_a, "axis"_a = 0);
  module.def("stack", converting(stack), "arrays"_a, "axis"_a = 0);
  module.def("_split_equally", converting(split));
  module.def("_pad_axes", converting(pad));
  module.def("tril", converting(tril), "x"_a, "k"_a = 0);
  module.def("triu", converting(triu), "x"_a, "k"_a = 0);
  module.def("_subscript", converting(subscript));
  module.def("_scatter_at", converting(scatter));
  module.def("take", converting(take), "x"_a, "indices"_a, "axis"_a = nb::none());
  module.def("take_along_axis", converting(takeAlongAxis), "x"_a, "indices"_a, "axis"_a = -1);
  module.def("one_hot", converting(oneHot), "indices"_a, "classes"_a);
}

template <auto Convolve>
Array convolution(const Array& x, const Array& filter, const std::optional<Array>& bias,
                  const PerAxis& stride, const PerAxis& padding, const PerAxis& dilation, int64_t groups) {
  return Convolve(x, filter, bias, {stride, padding, dilation}, groups);
}

template <auto Pool>
Array pooling(const Array& x, const PerAxis& window, const std::optional<PerAxis>& stride,
              const PerAxis& padding, const PerAxis& dilation) {
  return Pool(x, window, {stride.value_or(window), padding, dilation});
}

void bindNetworks(nb::module_& module) {
  const auto noWeight = "weight"_a = nb::none();
  const auto noBias = "bias"_a = nb::none();
  const auto usualEpsilon = "eps"_a = 1e-5;
  for (const auto& [name, function] :
       {std::pair("conv", &convolution<conv>), std::pair("conv_transpose", &convolution<convTranspose>)})
    module.def(name, converting(function), "x"_a, "weight"_a, noBias, "stride"_a = 1, "padding"_a = 0,
               "dilation"_a = 1, "groups"_a = 1);
  for (const auto& [name, function] :
       {std::pair("max_pool", &pooling<maxPool>), std::pair("avg_pool", &pooling<avgPool>)})
    module.def(name, converting(function), "x"_a, "kernel_size"_a, "stride"_a = nb::none(), "padding"_a = 0,
               "dilation"_a = 1);
  module.def("softmax", converting(softmax), "x"_a, "axis"_a = -1);
  module.def("log_softmax", converting(logSoftmax), "x"_a, "axis"_a = -1);
  module.def("cross_entropy", converting(crossEntropy), "logits"_a, "labels"_a);
  module.def("layer_norm", converting(layerNorm), "x"_a, noWeight, noBias, usualEpsilon);
  module.def("rms_norm", converting(rmsNorm), "x"_a, noWeight, "eps"_a = 1e-6);
  module.def("group_norm", converting(groupNorm), "x"_a, "groups"_a, "weight"_a, "bias"_a, usualEpsilon);
  module.def("batch_norm", converting(batchNorm), "x"_a, "mean"_a, "variance"_a, "weight"_a, "bias"_a,
             usualEpsilon);
  module.def("batch_norm_training", converting(batchNormTraining), "x"_a, "mean"_a, "variance"_a, "weight"_a,
             "bias"_a, "momentum"_a = 0.1, usualEpsilon);
  module.def("attention", converting(attention), "query"_a, "key"_a, "value"_a, "mask"_a = nb::none(),
             "is_causal"_a = false, "scale"_a = nb::none());
  module.def("stop_gradient", converting(stopGradient), "x"_a);
}

nb::object fromSize(const Size& size) { return size.fixed() ? nb::cast(*size.fixed()) : nb::cast(size); }

// With an integer it stays a size. With anything else it acts as its value, or leaves the work to an Array.
template <class Combine>
void bindSizeOperator(nb::class_<Size>& type, const char* name, Combine combine) {
  type.def(
      name,
      [name, combine](const Size& self, nb::handle other) -> nb::object {
        if (nb::isinstance<Array>(other)) return nb::borrow(Py_NotImplemented);
        if (!nb::isinstance<Size>(other) && !nb::isinstance<nb::int_>(other))
          return nb::isinstance<nb::float_>(other)
                     ? nb::float_(static_cast<double>(self.value())).attr(name)(other)
                     : nb::int_(self.value()).attr(name)(other);
        if constexpr (std::same_as<decltype(combine(self, self)), bool>)
          return nb::cast(combine(self, toSize(other)));
        else
          return fromSize(combine(self, toSize(other)));
      },
      nb::arg().none());
}

void bindSize(nb::module_& module) {
  nb::class_<Size> type(module, "Size", "A size that may differ from call to call. It acts as an int.");
  const auto reflected = [](auto combine) {
    return [combine](const Size& a, const Size& b) { return combine(b, a); };
  };
  const auto bindBothWays = [&](const char* name, const char* reflectedName, auto combine) {
    bindSizeOperator(type, name, combine);
    bindSizeOperator(type, reflectedName, reflected(combine));
  };
  bindBothWays("__add__", "__radd__", std::plus());
  bindBothWays("__sub__", "__rsub__", std::minus());
  bindBothWays("__mul__", "__rmul__", std::multiplies());
  bindBothWays("__floordiv__", "__rfloordiv__", std::divides());
  bindBothWays("__mod__", "__rmod__", std::modulus());
  bindBothWays("__lt__", "__gt__", std::less());
  bindBothWays("__le__", "__ge__", std::less_equal());
  bindSizeOperator(type, "__eq__", std::equal_to());
  type.def("__neg__", [](const Size& self) { return fromSize(Size(0) - self); })
      .def("__bool__", [](const Size& self) { return self != 0; })
      .def("__index__", &Size::value)
      .def("__hash__", &Size::value)
      .def("__repr__", &Size::text);
}

void bindArray(nb::module_& module) {
  nb::class_<Array>(module, "Array", "What a function sees in place of an array while it is recorded.")
      .def_prop_ro("dtype_name", [](const Array& self) { return info(self.dtype()).name; })
      .def_prop_ro(
          "parameter_type",
          [](const Array& self) -> nb::object {
            const std::optional<DType> dtype = self.parameterType();
            return !dtype ? nb::none()
                          : nb::borrow((isFloat(*dtype) ? nb::object(nb::float_(0.0)) : nb::int_(0)).type());
          })
      .def_prop_ro("ndim", &Array::rank)
      .def_prop_ro("shape",
                   [](const Array& self) {
                     nb::list sizes;
                     for (const Size& size : self.shape()) sizes.append(fromSize(size));
                     return nb::tuple(sizes);
                   })
      .def("__repr__", [](const Array& self) {
        return isRecording() ? "<planish.Array " + self.typeText() + ">"
                             : "<planish.Array of an ended recording>";
      });
}

}  // namespace

void bindOperations(nb::module_& module) {
  bindSize(module);
  bindArray(module);
  bindElementwise(module);
  bindReductions(module);
  bindShapes(module);
  bindNetworks(module);
}

}  // namespace planish
