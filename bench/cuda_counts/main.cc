// Prints what can be counted of a workload's default CUDA kernel without a GPU, as a line of JSON,
// for ./dev bench cuda. The standard input is the workload.
//
//   usage: cuda_counts TARGET BLOCKS [NAME=VALUE...]

#include <iostream>
#include <iterator>
#include <map>
#include <span>
#include <string>

#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "common/base/status.h"
#include "common/schedule/template.h"
#include "common/workload/parse.h"
#include "coordinator/search/search.h"
#include "tests/builder_worker/cuda/counts.h"

namespace hone {
namespace {

absl::StatusOr<std::string> CountsAsJson(std::span<char*> arguments) {
  int blocks = 0;
  if (arguments.size() < 2 || !absl::SimpleAtoi(arguments[1], &blocks) || blocks < 1) {
    return absl::InvalidArgumentError("usage: cuda_counts TARGET BLOCKS [NAME=VALUE...]");
  }
  HONE_ASSIGN_OR_RETURN(const Target target, ParseTarget(arguments[0]));
  std::map<std::string, std::string> params;
  for (const char* setting : arguments.subspan(2)) params.insert(absl::StrSplit(setting, '='));
  const std::string source(std::istreambuf_iterator<char>(std::cin), {});
  HONE_ASSIGN_OR_RETURN(const Workload workload, ParseWorkload(source, params));
  HONE_ASSIGN_OR_RETURN(const std::string text, DefaultSchedule(workload, target));
  HONE_ASSIGN_OR_RETURN(const Template fixed,
                        Template::Parse(text, WithCanonicalNames(workload), target));
  HONE_ASSIGN_OR_RETURN(const Schedule schedule, fixed.Instantiate(fixed.InitialValues()));

  HONE_ASSIGN_OR_RETURN(const CodeCounts code, CountCode(workload, schedule, target));
  HONE_ASSIGN_OR_RETURN(const emulation::AccessCounts accesses,
                        CountAccesses(workload, schedule, target, blocks));
  std::string fields = absl::StrFormat(
      R"("launches": %d, "registers": %d, "spilled_bytes": %d, "shared_passes": %d, )"
      R"("bank_conflicts": %d, "load_sectors": %f, "store_sectors": %f)",
      code.launches, code.registers, code.spilled_bytes, accesses.shared_passes,
      accesses.bank_conflicts, accesses.loads.Ratio(), accesses.stores.Ratio());
  if (const auto& loop = code.main_loop) {
    absl::StrAppendFormat(&fields, R"(, "instructions": %d, "products": %d, "after_barrier": %d)",
                          loop->instructions, loop->products, loop->after_barrier);
  }
  return "{" + fields + "}";
}

}  // namespace
}  // namespace hone

int main(int count, char** words) {
  const absl::StatusOr<std::string> line = hone::CountsAsJson({words + 1, words + count});
  if (!line.ok()) {
    std::cerr << line.status().message() << "\n";
    return 1;
  }
  std::cout << *line << "\n";
  return 0;
}
