#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "common/workload/source.h"
#include "common/workload/syntax.h"
#include "common/workload/workload.h"

namespace hone {

// Records a read as the author wrote it.
struct ReadSite {
  const Syntax* syntax;
  std::vector<Expr> indices;  // These are not clamped yet.
};
using ReadSites = std::map<Expr, ReadSite>;

// Proves that the reads of a workload's stages stay inside their tensors.
class RangeProver {
 public:
  explicit RangeProver(Source source) : source_(source) {}

  // Refuses the first read of `stage` that leaves its tensor where its guards hold, or that is too
  // hard to decide. `sites` has each of its reads.
  absl::Status Prove(const Stage& stage, const ReadSites& sites, const Workload& workload);

  // Returns nothing if a condition on sizes holds all through their ranges. Otherwise it returns
  // the words that end a message, such as "does not hold at L = 3".
  std::optional<std::string> Refute(const Expr& condition, std::span<const Size> sizes);

 private:
  Source source_;
  int64_t steps_left_ = int64_t{1} << 26;  // All stages share this, about a second of work.
};

}  // namespace hone
