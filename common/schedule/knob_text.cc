#include "common/schedule/knob_text.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "common/schedule/rules.h"

namespace hone {
namespace {

constexpr size_t kLineWidth = 100;

std::string KnobText(const Knob& knob) {
  const std::vector<int64_t>& values = knob.values;
  std::string start = absl::StrCat(knob.name, " = ", knob.initial);
  if (values.size() == 1) return start;
  const auto skips = [](int64_t a, int64_t b) { return a + 1 != b; };
  if (std::ranges::adjacent_find(values, skips) == values.end()) {
    return absl::StrCat(start, " in ", values.front(), "..", values.back());
  }
  return absl::StrCat(start, " in [", absl::StrJoin(values, ", "), "]");
}

}  // namespace

// A knob with a choice of values has a line to itself, and the others share lines.
std::string KnobLines(std::span<const Knob> knobs) {
  std::vector<std::string> lines;
  bool shared = false;
  for (const Knob& knob : knobs) {
    const std::string text = KnobText(knob);
    const bool fixed = knob.values.size() == 1;
    if (shared && fixed && lines.back().size() + 2 + text.size() <= kLineWidth) {
      absl::StrAppend(&lines.back(), ", ", text);
    } else {
      lines.push_back("knob " + text);
    }
    shared = fixed;
  }
  lines.emplace_back();
  return absl::StrJoin(lines, "\n");
}

std::string FixedKnobsText(std::span<const Knob> knobs, std::span<const int64_t> values) {
  std::vector<Knob> fixed;
  fixed.reserve(knobs.size());
  for (size_t i = 0; i < knobs.size(); ++i)
    fixed.push_back({knobs[i].name, {values[i]}, values[i]});
  return absl::StrCat("version ", kScheduleVersion, "\n", KnobLines(fixed));
}

KnobValues ReadKnobValues(std::string_view stored_schedule) {
  KnobValues values;
  const absl::string_view text(stored_schedule.data(), stored_schedule.size());
  for (absl::string_view line : absl::StrSplit(text, '\n')) {
    if (!absl::ConsumePrefix(&line, "knob ")) continue;
    for (const absl::string_view part : absl::StrSplit(line, ", ")) {
      const std::pair<absl::string_view, absl::string_view> sides = absl::StrSplit(part, " = ");
      int64_t value = 0;
      if (absl::SimpleAtoi(sides.second, &value)) values.emplace(sides.first, value);
    }
  }
  return values;
}

}  // namespace hone
