#include "runtime/time_model.h"

#include <algorithm>
#include <cmath>
#include <span>

namespace planish {
namespace {

// Typical of a type of device, and not measured: they only decide which device is tried first.
struct Rates {
  double runSeconds;
  double stepSeconds;
  double flopsPerSecond;
  double bytesPerSecond;
  double transferBytesPerSecond;
};

Rates ratesOf(const DeviceInfo& device) {
  const double cores = std::max(device.processors, 1);
  switch (device.type) {
    case DeviceType::cpu: return {0.3e-6, 0.1e-6, 50e9 * cores, 15e9 * std::sqrt(cores), 8e9};
    case DeviceType::discrete: return {20e-6, 3e-6, 10e12, 400e9, 8e9};
    case DeviceType::integrated: return {60e-6, 5e-6, 1e12, 40e9, 8e9};
    case DeviceType::software: return {100e-6, 50e-6, 2e9, 1e9, 8e9};
  }
  __builtin_unreachable();
}

}  // namespace

double estimateSeconds(const Work& work, const DeviceInfo& device) {
  const Rates rates = ratesOf(device);
  return rates.runSeconds + work.steps * rates.stepSeconds +
         std::max(work.flops / rates.flopsPerSecond, work.bytes / rates.bytesPerSecond) +
         (device.device.isHost() ? 0 : work.hostBytes / rates.transferBytesPerSecond);
}

double Track::predict(double estimate) const {
  if (!isSettled()) return estimate;
  return estimate * std::ranges::min(std::span(ratios_).first(std::min<size_t>(runs_, ratios_.size())));
}

void Track::record(double estimate, double seconds) {
  ratios_[runs_++ % ratios_.size()] = seconds / estimate;
  secondsPassedOver = 0;
}

}  // namespace planish
