#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "hone/v1/types.pb.h"

namespace hone {

// Successive trials of one workload on one target, as a page draws them: some ten bytes each.
class TrialSeries {
 public:
  // Of one kind of failure. Further trials are still points, and are counted.
  static constexpr size_t kMaxMessages = 10;
  static constexpr size_t kMaxMessageBytes = 2'000;

  void Add(const v1::Record& record);

  // Returns an object with these fields:
  //   workload_key, target
  //   gaps_ms       for each trial, the time since the one before; for the first, since 1970
  //   microseconds  for each trial, its ranked time to four digits, or 0 if it failed
  //   failures      for each kind: its name, the places of its `trials` in those two lists, and its
  //                 first distinct `messages`, each with a `text` and a `count`
  std::string Json() const;

 private:
  struct Failures {
    std::vector<int> trials;
    std::map<std::string, int> messages;
  };

  std::string workload_key_;
  std::string target_;
  int64_t last_ms_ = 0;
  std::vector<int64_t> gaps_ms_;
  std::vector<double> microseconds_;
  std::map<v1::Outcome, Failures> failures_;
};

}  // namespace hone
