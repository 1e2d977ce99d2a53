#include "coordinator/dispatch/health.h"

#include <algorithm>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "common/rpc/messages.h"

namespace hone {

Calibration CalibrationOf(const v1::Measurement& measurement, absl::Time now) {
  if (measurement.outcome() != v1::OUTCOME_OK) {
    return {
        .failure = absl::StrCat(OutcomeText(measurement.outcome()), ": ", measurement.message()),
        .time = now};
  }
  std::vector<double> samples(measurement.samples().begin(), measurement.samples().end());
  const auto is_time = [](double seconds) { return seconds > 0; };
  if (samples.empty() || !is_time(measurement.seconds()) ||
      !std::ranges::all_of(samples, is_time)) {
    return {.failure = "its clock gave no time", .time = now};
  }
  std::ranges::sort(samples);
  const size_t quarter = samples.size() / 4;
  const double range = samples[samples.size() - 1 - quarter] - samples[quarter];
  return {.seconds = measurement.seconds(), .noise = range / measurement.seconds(), .time = now};
}

const char* Health::Word() const {
  switch (state) {
    case State::kOk:
      break;
    case State::kCalibrating:
      return "calibrating";
    case State::kNoisy:
      return "noisy";
    case State::kSlow:
      return "slow";
    case State::kWrong:
      return "wrong";
  }
  return "ok";
}

std::map<int64_t, Health> JudgePeers(const std::map<int64_t, Calibration>& peers) {
  std::vector<double> times;
  for (const auto& [id, calibration] : peers) {
    if (calibration.failure.empty()) times.push_back(calibration.seconds);
  }
  std::ranges::sort(times);
  std::map<int64_t, Health> verdicts;
  for (const auto& [id, calibration] : peers) {
    Health& health = verdicts[id] = {.last = calibration};
    if (!calibration.failure.empty()) {
      health.state = Health::State::kWrong;
      health.reason = absl::StrCat("the calibration kernel failed (", calibration.failure, ")");
    } else if (const double slowdown = calibration.seconds / times[(times.size() - 1) / 2];
               slowdown > Health::kMostSlowdown) {
      health.state = Health::State::kSlow;
      health.reason = absl::StrFormat("it takes %.1f times as long as its peers", slowdown);
    } else if (calibration.noise > Health::kMostNoise) {
      health.state = Health::State::kNoisy;
      health.reason = absl::StrFormat("its timings spread by %.0f%%", 100 * calibration.noise);
    }
  }
  return verdicts;
}

}  // namespace hone
