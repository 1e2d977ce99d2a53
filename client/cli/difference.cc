#include "client/cli/difference.h"

#include <google/protobuf/struct.pb.h>

#include <algorithm>
#include <cmath>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "client/cli/json.h"
#include "client/cli/text.h"
#include "common/workload/scalar.h"

namespace hone {
namespace {

// The result is infinite if the output differs from one that is all zeros.
double Relative(const Difference& difference) {
  if (difference.largest_difference == 0) return 0;
  return difference.largest_difference / difference.largest_output;
}

void PrintDifferenceAsJson(const Difference& difference) {
  google::protobuf::Struct line;
  auto& fields = *line.mutable_fields();
  const auto set = [&](const char* name, double value) {
    std::isfinite(value) ? fields[name].set_number_value(value)
                         : fields[name].set_null_value(google::protobuf::NULL_VALUE);
  };
  fields["output"].set_string_value(difference.output);
  set("relative_difference", Relative(difference));
  set("largest_difference", difference.largest_difference);
  set("largest_output", difference.largest_output);
  set("nonfinite_mismatches", static_cast<double>(difference.nonfinite_mismatches));
  PrintJson(line);
}

}  // namespace

Difference DifferenceOf(const Tensor& tensor, const void* actual, const void* expected) {
  Difference difference{.output = tensor.name};
  const int64_t elements = tensor.bytes() / SizeOf(tensor.type);
  for (int64_t i = 0; i < elements; ++i) {
    const double ours = LoadScalar(actual, tensor.type, i).AsDouble();
    const double theirs = LoadScalar(expected, tensor.type, i).AsDouble();
    if (std::isfinite(theirs)) {
      difference.largest_output = std::max(difference.largest_output, std::abs(theirs));
    }
    if (std::isfinite(ours) && std::isfinite(theirs)) {
      difference.largest_difference =
          std::max(difference.largest_difference, std::abs(ours - theirs));
    } else if (std::isnan(ours) ? !std::isnan(theirs) : ours != theirs) {
      ++difference.nonfinite_mismatches;
    }
  }
  return difference;
}

void PrintDifferences(std::span<const Difference> differences, bool json) {
  if (json) {
    std::ranges::for_each(differences, PrintDifferenceAsJson);
    return;
  }
  Table table = {{"OUTPUT", "FROM IEEE", "LARGEST DIFFERENCE", "LARGEST OUTPUT"}};
  for (const Difference& difference : differences) {
    table.push_back({difference.output, absl::StrFormat("%.2g", Relative(difference)),
                     absl::StrFormat("%.3g", difference.largest_difference),
                     absl::StrFormat("%.3g", difference.largest_output)});
    if (difference.nonfinite_mismatches == 0) continue;
    table.back().push_back(absl::StrCat("an infinity or a NaN differs in ",
                                        CountText(difference.nonfinite_mismatches, "element")));
  }
  Print("\n" + TableText(table));
}

}  // namespace hone
