// A template is refused as bad input, or it and its schedules print as text that reads back.

#include <string>
#include <vector>

#include "common/base/check.h"
#include "common/schedule/template.h"
#include "common/workload/parse.h"
#include "tests/fuzz/fuzzer.h"

namespace hone {
namespace {

// It has the names that the manual's schedules use.
constexpr std::string_view kSource = R"(
param B = 2, M = 70, N = 50, K = 30
input X: f32[B, M, K]
const Y: f32[B, K, N]
Pad[b:B, i:M + 1, k:K] = X[b, i - 1, k] if i >= 1 else 0.0
Z[b:B, i:M, j:N] = sum[k:K]((Pad[b, i, k] + Pad[b, i + 1, k]) * Y[b, k, j])
output Out[b:B, i:M, j:N] = max(Z[b, i, j], 0.0)
)";

}  // namespace

void Fuzz(std::string_view input) {
  static const Workload kWorkload = ParseWorkload(kSource).value();
  static const Target kTarget = ParseTarget("cpu:znver3").value();
  const auto parse = [](std::string_view text) {
    return Template::Parse(text, kWorkload, kTarget);
  };

  const absl::StatusOr<Template> parsed = parse(input);
  if (!parsed.ok()) {
    HONE_CHECK(absl::IsInvalidArgument(parsed.status()));
    return;
  }
  const std::string text = parsed->Text(kWorkload);
  HONE_CHECK(parse(text).value().Text(kWorkload) == text);

  std::vector<int64_t> largest;
  for (const Knob& knob : parsed->knobs()) largest.push_back(knob.values.back());
  for (const std::vector<int64_t>& values : {parsed->InitialValues(), largest}) {
    const absl::StatusOr<Schedule> schedule = parsed->Instantiate(values);
    if (!schedule.ok()) continue;
    const std::string steps = ScheduleText(*schedule, kWorkload);
    HONE_CHECK(ScheduleText(parse(steps).value().Instantiate({}).value(), kWorkload) == steps);
  }
}

}  // namespace hone
