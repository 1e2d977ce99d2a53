#pragma once

#include <string>
#include <vector>

#include "absl/time/time.h"
#include "hone/v1/tuning.pb.h"

namespace hone {

// Shows a running job on standard error. On a terminal it is a few lines that are drawn again in
// place and erased at the end; elsewhere, a plain line for each event and every few seconds.
class ProgressDisplay {
 public:
  // Private workers are always on their way, so waiting for them is not worth a plain line.
  explicit ProgressDisplay(bool is_private);
  ProgressDisplay(const ProgressDisplay&) = delete;
  ProgressDisplay& operator=(const ProgressDisplay&) = delete;
  ~ProgressDisplay();

  void Update(const v1::Job& job);

 private:
  struct Printed {
    std::string event;
    int trials = 0;
    absl::Time time;
  };

  void Draw(const std::vector<std::string>& lines);
  void PrintIfNew(const v1::Job& job, const v1::Totals& totals, Printed& last) const;

  bool is_private_;
  bool is_terminal_;
  int drawn_lines_ = 0;
  std::vector<Printed> printed_;  // There is one for each target.
};

}  // namespace hone
