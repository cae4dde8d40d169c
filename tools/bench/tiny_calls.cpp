// Prints the seconds of a warm run through planish's C and C++ APIs and through ONNX Runtime's, each on the
// caller's thread and into memory that it was given. The model takes float32 `x` [1, INPUTS] and gives `y`
// [1, OUTPUTS].
#include <dlfcn.h>
#include <planish/planish.h>
#include <planish/runtime.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cmath>
#include <iostream>
#include <span>
#include <stdexcept>
#include <string>
#include <vector>

namespace {

struct Row {
  explicit Row(const char* length) : shape{1, std::stoll(length)}, values(shape[1]) {}

  std::array<int64_t, 2> shape;
  std::vector<float> values;
};

// Its wheel has the library but no header. A function's place in the API's table never changes.
class OnnxRuntime {
 public:
  OnnxRuntime(const char* library, const char* model, Row& x, Row& y) {
    struct Base {
      void* const* (*api)(uint32_t version);
    };
    void* handle = dlopen(library, RTLD_NOW);
    if (handle == nullptr) throw std::runtime_error(std::string("cannot load ") + library);
    table_ = reinterpret_cast<Base* (*)()>(dlsym(handle, "OrtGetApiBase"))()->api(1);
    constexpr int kLogErrors = 3;
    constexpr int kFloat32 = 1;
    void* environment = nullptr;
    void* options = nullptr;
    void* memory = nullptr;
    call(kCreateEnv, kLogErrors, "tiny", &environment);
    call(kCreateSessionOptions, &options);
    call(kSetIntraOpNumThreads, options, 1);
    call(kCreateSession, environment, model, options, &session_);
    call(kCreateCpuMemoryInfo, 0, 0, &memory);
    for (const auto& [row, value] : {std::pair(&x, &input_), std::pair(&y, &output_)})
      call(kCreateTensorWithDataAsOrtValue, memory, row->values.data(), std::span(row->values).size_bytes(),
           row->shape.data(), row->shape.size(), kFloat32, value);
  }

  void run() {
    const char* input = "x";
    const char* output = "y";
    call(kRun, session_, static_cast<void*>(nullptr), &input, &input_, size_t{1}, &output, size_t{1},
         &output_);
  }

 private:
  static constexpr int kGetErrorMessage = 2;
  static constexpr int kCreateEnv = 3;
  static constexpr int kCreateSession = 7;
  static constexpr int kRun = 9;
  static constexpr int kCreateSessionOptions = 10;
  static constexpr int kSetIntraOpNumThreads = 24;
  static constexpr int kCreateTensorWithDataAsOrtValue = 49;
  static constexpr int kCreateCpuMemoryInfo = 69;

  template <class... Arguments>
  void call(int function, Arguments... arguments) const {
    if (void* status = reinterpret_cast<void* (*)(Arguments...)>(table_[function])(arguments...))
      throw std::runtime_error(reinterpret_cast<const char* (*)(void*)>(table_[kGetErrorMessage])(status));
  }

  void* const* table_ = nullptr;
  void* session_ = nullptr;
  void* input_ = nullptr;
  void* output_ = nullptr;
};

void check(planish_status status) {
  if (status != PLANISH_OK) throw std::runtime_error(planish_last_error());
}

planish_tensor tensorOf(Row& row) {
  return {.dtype = PLANISH_FLOAT32, .rank = 2, .shape = row.shape.data(), .data = row.values.data()};
}

planish::TensorView viewOf(Row& row) {
  return {.dtype = planish::DType::f32, .shape = row.shape, .data = row.values.data()};
}

template <class Run>
double secondsOfOne(const Run& run) {
  constexpr int kCalls = 1000;
  const auto start = std::chrono::steady_clock::now();
  for (int call = 0; call < kCalls; ++call) run();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count() / kCalls;
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 6) throw std::runtime_error("usage: planish-tiny-calls M.pln M.onnx LIBRARY INPUTS OUTPUTS");
  Row x(argv[4]);
  Row ours(argv[5]);
  Row theirs(argv[5]);
  std::ranges::generate(x.values, [step = 0.0F]() mutable { return std::sin(++step); });
  planish_program* program = nullptr;
  planish_context* context = nullptr;
  check(planish_program_load(argv[1], nullptr, &program));
  check(planish_context_create(program, &context));
  check(planish_context_set_threads(context, 1));
  const planish_tensor input = tensorOf(x);
  const planish_tensor output = tensorOf(ours);
  planish::Context fromCpp(planish::load(argv[1]), 1);
  const std::array inputs{viewOf(x)};
  const std::array outputs{viewOf(ours)};
  OnnxRuntime peer(argv[3], argv[2], x, theirs);

  std::array<std::array<double, 21>, 3> samples{};
  for (size_t turn = 0; turn < samples[0].size(); ++turn) {
    samples[0][turn] = secondsOfOne([&] { check(planish_context_run(context, &input, 1, &output, 1)); });
    samples[1][turn] = secondsOfOne([&] { fromCpp.run(inputs, outputs); });
    samples[2][turn] = secondsOfOne([&] { peer.run(); });
  }
  if (!std::ranges::equal(ours.values, theirs.values,
                          [](float a, float b) { return std::abs(a - b) < 1e-4F; }))
    throw std::runtime_error("the outputs differ");
  for (auto& seconds : samples) {
    std::ranges::sort(seconds);
    std::cout << seconds[seconds.size() / 2] << "\n";
  }
} catch (const std::exception& error) {
  std::cerr << "error: " << error.what() << "\n";
  return 1;
}
