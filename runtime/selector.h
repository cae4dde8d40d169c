// Chooses among the devices that a program may run on, for each run, and remembers why.
#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include "runtime/candidates.h"
#include "runtime/time_model.h"

namespace planish {

// Any thread may use it.
class Selector {
 public:
  // `home` is the program on the first candidate that is in the running. The others are loaded when chosen.
  Selector(Program::Impl& home, const Candidates& candidates, LoadOptions options);

  struct Turn {
    Program::Impl& program;
    size_t contender;
    int sizeClass;
    double estimate;
  };
  // `place` is where the tensors are that are not on the host.
  Turn choose(const Work& work, Device place);
  void record(const Turn& turn, double seconds);
  const Program::Impl& latest() const;
  Selection report() const;

 private:
  enum class Reason : uint8_t { noRunYet, holdsTensors, leastTime, trial };

  struct Contender {
    Candidate candidate;
    Program::Impl* program = nullptr;
    std::shared_ptr<Program::Impl> owned;
    std::map<int, Track> tracks;
    int64_t runs = 0;
    double seconds = 0;
    // For the latest run.
    double estimate = 0;
    double prediction = 0;

    bool isRunning() const { return candidate.whyNot.empty(); }
  };

  std::pair<Contender*, Reason> pick(int sizeClass, Device place);
  void loadOrDrop(Contender& contender);

  Program::Impl& home_;
  const LoadOptions options_;
  mutable std::mutex mutex_;
  std::vector<Contender> contenders_;
  Contender* first_ = nullptr;
  Contender* latest_ = nullptr;
  Reason reason_ = Reason::noRunYet;
};

// Loads an artifact on the first candidate that takes it, and notes why those before it do not.
std::optional<Program> openOnFirstOf(Candidates& candidates, const std::shared_ptr<const Artifact>& artifact,
                                     const LoadOptions& options);

}  // namespace planish
