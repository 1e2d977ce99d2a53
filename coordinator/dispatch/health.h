#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "absl/time/time.h"
#include "hone/v1/worker.pb.h"

namespace hone {

// The result of the calibration kernel on one runner.
struct Calibration {
  std::string failure;  // It is empty if the kernel was right.
  double seconds = 0;
  double noise = 0;  // This is the samples' interquartile range over their median.
  absl::Time time;
};

Calibration CalibrationOf(const v1::Measurement& measurement, absl::Time now);

struct Health {
  enum class State : uint8_t { kOk, kCalibrating, kNoisy, kSlow, kWrong };

  // Both lie beyond what a shared machine in good order shows.
  static constexpr double kMostNoise = 0.25;
  static constexpr double kMostSlowdown = 1.5;

  // Returns the state as Worker.health spells it.
  const char* Word() const;

  State state = State::kOk;
  std::string reason;
  Calibration last;
};

// Judges runners of one target, by their ids. One is slow beside the lower median of them all, so
// at least half never are.
std::map<int64_t, Health> JudgePeers(const std::map<int64_t, Calibration>& peers);

}  // namespace hone
