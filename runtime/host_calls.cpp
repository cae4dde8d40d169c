#include "runtime/host_calls.h"

#include "planish/custom.h"
#include "runtime/collectives.h"
#include "runtime/registry.h"

namespace planish {

void registerFunction(const std::string& name, HostFunction function) {
  if (name.starts_with(kCollectivePrefix))
    fail("names that start with '", kCollectivePrefix, "' are planish's own");
  Registry<HostFunction>::instance().set(name, std::move(function));
}

void callHost(const format::CallT& call, std::span<const int64_t> slots, std::span<Variable> variables,
              Device device) {
  const auto function = Registry<HostFunction>::instance().find(call.name);
  if (!function && !call.name.starts_with(kCollectivePrefix))
    fail("the program calls the function '", call.name, "', which is not registered");
  std::vector<Tensor> onDevice;
  std::vector<Tensor> onHost;
  for (const auto& tensor : call.tensors) {
    Shape shape;
    for (const uint32_t slot : tensor->shape) shape.push_back(slots[slot]);
    const auto dtype = static_cast<DType>(tensor->dtype);
    Storage& storage = variables[tensor->variable].current;
    storage.reserve(device, 0, TensorView{dtype, shape}.bytes());
    const Tensor& stored = onDevice.emplace_back(Tensor::wrap(dtype, shape, storage.memory.get(), device));
    onHost.push_back(onHost.size() < call.input_count || device.isHost() ? stored.to({})
                                                                         : Tensor(dtype, shape));
  }
  std::vector<TensorView> views(onHost.size());
  std::ranges::transform(onHost, views.begin(), &Tensor::view);
  const auto inputs = std::span(views).first(call.input_count);
  const auto outputs = std::span(views).subspan(call.input_count);
  function ? (*function)(inputs, outputs) : runCollective(call.name, inputs, outputs);
  for (size_t index = call.input_count; !device.isHost() && index < views.size(); ++index)
    if (const size_t bytes = views[index].bytes(); bytes > 0)
      driverFor(device).copy(onDevice[index].data(), views[index].data, bytes);
}

}  // namespace planish
