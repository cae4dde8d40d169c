// How long a run takes on each device: first guessed from its work, then tracked.
#pragma once

#include <array>
#include <cstdint>

#include "planish/capabilities.h"

namespace planish {

struct Work {
  double flops = 0;
  // That its kernels read and write.
  double bytes = 0;
  double steps = 0;
  // Of the inputs and outputs that are on the host.
  double hostBytes = 0;
};

double estimateSeconds(const Work& work, const DeviceInfo& device);

// One device's times for runs of about one size.
class Track {
 public:
  // The first runs are cold, so fewer than these say nothing.
  static constexpr int64_t kSettlingRuns = 3;

  bool isSettling() const { return runs_ > 0 && runs_ < kSettlingRuns; }
  bool isSettled() const { return runs_ >= kSettlingRuns; }
  // The estimate, corrected by the best of the latest runs, since disturbances only ever add time.
  double predict(double estimate) const;
  void record(double estimate, double seconds);

  // What other devices have spent on this size since this one last ran.
  double secondsPassedOver = 0;

 private:
  std::array<double, 4> ratios_{};
  int64_t runs_ = 0;
};

}  // namespace planish
