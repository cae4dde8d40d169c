#include "arrays.h"

#include <nanobind/ndarray.h>
#include <nanobind/stl/pair.h>

namespace nb = nanobind;

namespace planish {
namespace {

using Foreign = nb::ndarray<nb::ro>;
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

DType dtypeOf(const Foreign& array) {
  for (const DTypeInfo& entry : kDTypes)
    if (!isSmallType(entry.dtype) && dlpackType(entry.dtype) == array.dtype()) return entry.dtype;
  fail("its element type is not supported");
}

Device deviceOf(const Foreign& array) {
  switch (array.device_type()) {
    case nb::device::cpu::value:
    case nb::device::cuda_host::value: return {};
    case nb::device::cuda::value:
    case nb::device::cuda_managed::value: return {DeviceKind::cuda, array.device_id()};
    default: fail("it is on a device that is neither the CPU nor CUDA's");
  }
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

}  // namespace

std::optional<Tensor> tryImportArray(nb::handle object) {
  if (nb::isinstance<Tensor>(object)) return nb::cast<Tensor>(object);
  const auto array = std::make_shared<Foreign>();
  if (!nb::try_cast(object, *array, false)) return std::nullopt;
  // Unless it is told, PyTorch does not make CUDA's default stream, which ours follow, wait for its own.
  if (constexpr int kDefaultStream = 1; !deviceOf(*array).isHost() && nb::hasattr(object, "__dlpack__"))
    object.attr("__dlpack__")(nb::arg("stream") = kDefaultStream);
  const TensorView view{dtypeOf(*array),
                        {array->shape_ptr(), array->ndim()},
                        const_cast<void*>(array->data()),
                        deviceOf(*array)};
  return Tensor::fromStrided(view, {array->stride_ptr(), array->ndim()}, array);
}

Tensor importArray(nb::handle object) {
  std::optional<Tensor> tensor = tryImportArray(object);
  if (!tensor) fail("this ", nb::inst_name(object).c_str(), " cannot be read as an array of numbers");
  return std::move(*tensor);
}

nb::object exportResult(const Tensor& tensor) {
  return tensor.device().isHost() ? toNumpy(tensor) : nb::cast(tensor);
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

}  // namespace planish
