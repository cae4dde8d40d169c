// Trains parameters that stay on a device. A step's loss, gradients and update are one program.
#pragma once

#include <filesystem>

#include "planish/jit.h"
#include "planish/memory.h"

namespace planish {

// The updates are PyTorch's.
struct Optimizer {
  enum class Kind : uint8_t { sgd, adam, adamw };
  Kind kind = Kind::adam;
  double learningRate = 1e-3;
  double weightDecay = 0;
  double momentum = 0;  // of SGD
  double beta1 = 0.9;
  double beta2 = 0.999;
  double epsilon = 1e-8;
};

struct TrainingOptions {
  // With float16 or bfloat16, the loss sees float32 parameters and batches in that type. The loss is then
  // scaled, and a step whose gradients overflow only lowers the scale.
  std::optional<DType> mixedPrecision;
  // Averages the gradients, the loss and the buffers over MPI's processes, which must start with equal
  // parameters.
  bool distributed = false;
  CompileOptions compile;
  LoadOptions load;
};

using NamedTensors = std::vector<std::pair<std::string, Tensor>>;

// Calls on one trainer take turns. One that fails leaves it as it was.
class PLANISH_EXPORT Trainer {
 public:
  // Gives the loss, a float scalar, and then each buffer's next value.
  using Loss = std::function<Arrays(const Arrays& parameters, const Arrays& buffers, const Arrays& batch)>;

  // Copies the tensors. Buffers, such as a batch norm's running statistics, have no gradients.
  Trainer(const NamedTensors& parameters, const NamedTensors& buffers, const Optimizer& optimizer,
          const TrainingOptions& options = {});
  Trainer(Trainer&& other) noexcept;
  Trainer& operator=(Trainer&& other) noexcept;
  ~Trainer();

  // Returns the loss before the update. Every call must pass the same function, which is recorded as `jit`
  // does.
  double step(const Loss& loss, std::span<const JitArgument> batch);
  // The program of such a step, and the bytes that it and the trainer hold on the device.
  Program program(const Loss& loss, std::span<const JitArgument> batch);
  int64_t estimateMemory(const Loss& loss, std::span<const JitArgument> batch);

  // It changes without a recompile.
  double learningRate() const;
  void setLearningRate(double rate);

  // Copies on the host: the parameters, the buffers, and what the optimiser keeps under names that start with
  // "optimizer/".
  NamedTensors state() const;
  // As safetensors. A trainer that loads it goes on with the same bits, at its own learning rate.
  void save(const std::filesystem::path& path) const;
  void load(const std::filesystem::path& path);

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace planish
