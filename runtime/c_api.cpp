// The C API, as a thin layer over the C++ one.
#include <atomic>
#include <vector>

#include "planish/cancel.h"
#include "planish/custom.h"
#include "planish/program.h"
#include "runtime/c_calls.h"

// NOLINTBEGIN(readability-identifier-naming): the parameters have the C header's names.
struct planish_program {
  planish::Program program;
};

struct planish_state {
  std::shared_ptr<planish::State> state;
};

struct planish_context {
  planish::Program program;
  planish::Context context;
  std::shared_ptr<planish::State> state;
  // Kept between runs, so that a warm one allocates nothing.
  std::vector<planish::TensorView> inputs;
  std::vector<planish::TensorView> outputs;
  std::atomic<bool> isCancelled = false;
};

namespace planish {
namespace {

TensorView viewOf(const planish_tensor& tensor, Device device) {
  return {requiredDType(tensor.dtype), requiredArray(tensor.shape, tensor.rank, "shape"), tensor.data,
          tensor.on_device != 0 ? device : Device{}};
}

std::span<const TensorView> viewAll(std::span<const planish_tensor> tensors, const Program& program,
                                    std::vector<TensorView>& views) {
  views.clear();
  for (const planish_tensor& tensor : tensors) views.push_back(viewOf(tensor, program.device()));
  return views;
}

planish_tensor_spec specAt(const std::vector<TensorSpec>& specs, size_t index, const char* role) {
  if (index >= specs.size()) fail("there is no ", role, " ", index, ": the model has ", specs.size());
  const TensorSpec& spec = specs[index];
  return {spec.name.c_str(), static_cast<int32_t>(spec.dtype), spec.shape.size(), spec.shape.data()};
}

// A request to cancel is used up by the run that it stops.
template <class Body>
planish_status cancellable(planish_context* context, const Body& body) {
  return guarded([&] {
    planish_context& self = required(context, "context");
    const CancelScope scope(self.isCancelled);
    try {
      body(self);
    } catch (const Cancelled&) {
      self.isCancelled = false;
      throw;
    }
  });
}

}  // namespace
}  // namespace planish

using namespace planish;

const char* planish_last_error() { return lastError.c_str(); }

planish_status planish_register_function(const char* name, planish_function function, void* user_data) {
  return guarded([&] {
    const std::string key = &required(name, "name");
    const auto call = [=](std::span<const TensorView> inputs, std::span<const TensorView> outputs) {
      std::vector<planish_tensor> tensors;
      for (const auto views : {inputs, outputs})
        for (const TensorView& view : views)
          tensors.push_back(
              {static_cast<int32_t>(view.dtype), view.shape.size(), view.shape.data(), view.data, 0});
      if (const char* problem = function(tensors.data(), inputs.size(), tensors.data() + inputs.size(),
                                         outputs.size(), user_data))
        fail("function '", key, "': ", problem);
    };
    registerFunction(key, function != nullptr ? HostFunction(call) : nullptr);
  });
}

planish_status planish_tensor_bytes(const planish_tensor* tensor, size_t* bytes) {
  return guarded([&] { required(bytes, "bytes") = viewOf(required(tensor, "tensor"), {}).bytes(); });
}

planish_status planish_program_load(const char* path, const planish_load_options* options,
                                    planish_program** program) {
  return guarded([&] {
    required(program, "program") = nullptr;
    const planish_load_options given = options != nullptr ? *options : planish_load_options{};
    LoadOptions converted{.threads = given.threads, .verifyWeights = given.skip_weight_checksum == 0};
    converted.selection.allowFallback = given.allow_fallback;
    if (given.device != nullptr) converted.device = Device::parse(given.device);
    *program = new planish_program{load(&required(path, "path"), converted)};
  });
}

void planish_program_free(planish_program* program) { delete program; }

size_t planish_program_input_count(const planish_program* program) {
  return program != nullptr ? program->program.inputs().size() : 0;
}

size_t planish_program_output_count(const planish_program* program) {
  return program != nullptr ? program->program.outputs().size() : 0;
}

planish_status planish_program_input(const planish_program* program, size_t index,
                                     planish_tensor_spec* spec) {
  return guarded([&] {
    required(spec, "spec") = specAt(required(program, "program").program.inputs(), index, "input");
  });
}

planish_status planish_program_output(const planish_program* program, size_t index,
                                      planish_tensor_spec* spec) {
  return guarded([&] {
    required(spec, "spec") = specAt(required(program, "program").program.outputs(), index, "output");
  });
}

planish_status planish_context_create(const planish_program* program, planish_context** context) {
  return guarded([&] {
    required(context, "context") = nullptr;
    const Program& shared = required(program, "program").program;
    *context = new planish_context{shared, Context(shared)};
  });
}

void planish_context_free(planish_context* context) { delete context; }

planish_status planish_context_set_threads(planish_context* context, int32_t threads) {
  return guarded([&] {
    planish_context& own = required(context, "context");
    own.context = Context(own.program, threads);
  });
}

planish_status planish_context_set_state(planish_context* context, planish_state* state) {
  return guarded([&] { required(context, "context").state = state != nullptr ? state->state : nullptr; });
}

planish_status planish_state_create(const planish_program* program, int64_t capacity, int64_t batch,
                                    planish_state** state) {
  return guarded([&] {
    required(state, "state") = nullptr;
    *state =
        new planish_state{std::make_shared<State>(required(program, "program").program, capacity, batch)};
  });
}

planish_status planish_state_copy(const planish_state* source, planish_state** state) {
  return guarded([&] {
    required(state, "state") = nullptr;
    *state = new planish_state{std::make_shared<State>(*required(source, "source").state)};
  });
}

void planish_state_free(planish_state* state) { delete state; }

planish_status planish_state_length(const planish_state* state, int64_t* length) {
  return guarded([&] { required(length, "length") = required(state, "state").state->length(); });
}

planish_status planish_state_truncate(planish_state* state, int64_t length) {
  return guarded([&] { required(state, "state").state->truncate(length); });
}

planish_status planish_state_reset(planish_state* state) {
  return guarded([&] { required(state, "state").state->reset(); });
}

planish_status planish_context_describe_outputs(planish_context* context, const planish_tensor* inputs,
                                                size_t input_count, planish_tensor* outputs,
                                                size_t output_count) {
  return cancellable(context, [&](planish_context& self) {
    const std::vector<Shape>& shapes = self.context.outputShapes(
        viewAll(requiredArray(inputs, input_count, "inputs"), self.program, self.inputs), self.state.get());
    if (output_count != shapes.size())
      fail("got ", output_count, " outputs, but the model gives ", shapes.size());
    for (size_t index = 0; planish_tensor& output : requiredArray(outputs, output_count, "outputs")) {
      output.dtype = static_cast<int32_t>(self.program.outputs()[index].dtype);
      output.rank = shapes[index].size();
      output.shape = shapes[index++].data();
    }
  });
}

planish_status planish_context_run(planish_context* context, const planish_tensor* inputs, size_t input_count,
                                   const planish_tensor* outputs, size_t output_count) {
  return cancellable(context, [&](planish_context& self) {
    self.context.run(viewAll(requiredArray(inputs, input_count, "inputs"), self.program, self.inputs),
                     viewAll(requiredArray(outputs, output_count, "outputs"), self.program, self.outputs),
                     self.state.get());
  });
}

planish_status planish_context_start(planish_context* context, const planish_tensor* inputs,
                                     size_t input_count, const planish_tensor* outputs, size_t output_count,
                                     void* stream) {
  return cancellable(context, [&](planish_context& self) {
    if (self.state) fail("a run that updates a state cannot be started on a stream");
    self.context.start(viewAll(requiredArray(inputs, input_count, "inputs"), self.program, self.inputs),
                       viewAll(requiredArray(outputs, output_count, "outputs"), self.program, self.outputs),
                       stream);
  });
}

planish_status planish_context_synchronize(planish_context* context) {
  return guarded([&] { required(context, "context").context.synchronize(); });
}

void planish_context_cancel(planish_context* context) {
  if (context != nullptr) context->isCancelled = true;
}

planish_status planish_program_estimate_memory(const planish_program* program, const planish_tensor* inputs,
                                               size_t input_count, int64_t* bytes) {
  return guarded([&] {
    std::vector<Shape> shapes;
    for (const planish_tensor& input : requiredArray(inputs, input_count, "inputs")) {
      const auto shape = requiredArray(input.shape, input.rank, "shape");
      shapes.emplace_back(shape.begin(), shape.end());
    }
    required(bytes, "bytes") = required(program, "program").program.estimateMemory(shapes).totalBytes();
  });
}
// NOLINTEND(readability-identifier-naming)
