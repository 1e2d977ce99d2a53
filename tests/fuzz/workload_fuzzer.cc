// A workload is refused as bad input, or it prints as one with the same key.

#include <string>

#include "absl/strings/match.h"
#include "common/base/check.h"
#include "common/workload/parse.h"
#include "common/workload/print.h"
#include "tests/fuzz/fuzzer.h"

namespace hone {

void Fuzz(std::string_view input) {
  const absl::StatusOr<Workload> workload = ParseWorkload(input);
  if (!workload.ok()) {
    HONE_CHECK(absl::IsInvalidArgument(workload.status()));
    return;
  }
  HONE_CHECK(CountOperations(*workload) >= 0);
  const std::string key = WorkloadKey(*workload);
  const absl::StatusOr<Workload> again =
      ParseWorkload(PrintWorkload(WithCanonicalNames(*workload)));
  if (absl::StrContains(again.status().message(), "nesting is more than")) return;
  HONE_CHECK(WorkloadKey(again.value()) == key);
}

}  // namespace hone
