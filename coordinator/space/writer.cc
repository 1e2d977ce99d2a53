#include "coordinator/space/writer.h"

#include <algorithm>
#include <cstdlib>
#include <numeric>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"

namespace hone::space {
namespace {

constexpr int kMaxPartsWithKnobs = 8;
constexpr const char* kNever = "0";

int64_t Nearest(const std::vector<int64_t>& values, int64_t wanted) {
  return std::ranges::min(values, {}, [&](int64_t value) { return std::abs(value - wanted); });
}

}  // namespace

std::string TemplateWriter::Knob(const std::string& name, int64_t initial,
                                 std::vector<int64_t> values) {
  std::ranges::sort(values);
  values.erase(std::unique(values.begin(), values.end()), values.end());
  if (values.size() == 1) return absl::StrCat(values[0]);
  knobs_.push_back(absl::StrCat("knob ", name, " = ", Nearest(values, initial), " in [",
                                absl::StrJoin(values, ", "), "]\n"));
  return name;
}

void TemplateWriter::Require(const std::string& condition) {
  absl::StrAppend(&requirements_, "require ", condition, "\n");
}

void TemplateWriter::Step(const std::string& stage, const std::string& step,
                          const std::string& condition) {
  if (step.empty() || condition == kNever) return;
  absl::StrAppend(&steps_[stage], "  ", step, condition.empty() ? "" : " if " + condition, "\n");
}

std::string TemplateWriter::Text() const {
  std::string text = absl::StrCat(absl::StrJoin(knobs_, ""), requirements_);
  for (const auto& [stage, steps] : steps_) absl::StrAppend(&text, stage, ":", steps);
  return text;
}

std::string Knobs::operator()(const std::string& name, int64_t initial,
                              std::vector<int64_t> values) const {
  if (rank >= kMaxPartsWithKnobs) values = {Nearest(values, initial)};
  return writer.Knob(rank == 0 ? name : absl::StrCat(name, rank + 1), initial, std::move(values));
}

std::string Equals(const std::string& knob, int64_t value) {
  int64_t fixed = 0;
  if (absl::SimpleAtoi(knob, &fixed)) return fixed == value ? "" : kNever;
  return absl::StrCat(knob, " == ", value);
}

std::string Exceeds(const std::string& knob, int64_t value) {
  int64_t fixed = 0;
  if (absl::SimpleAtoi(knob, &fixed)) return fixed > value ? "" : kNever;
  return absl::StrCat(knob, " > ", value);
}

std::string Both(const std::string& a, const std::string& b) {
  if (a == kNever || b == kNever) return kNever;
  return a.empty() ? b : b.empty() ? a : absl::StrCat(a, " and ", b);
}

std::vector<int64_t> UpTo(int64_t last) {
  std::vector<int64_t> values(std::max<int64_t>(last, 1));
  std::iota(values.begin(), values.end(), 1);
  return values;
}

std::vector<int64_t> Ladder(int64_t last, int64_t unit) {
  std::vector<int64_t> values = {std::max<int64_t>(last, 1)};
  for (int64_t power = 1; power < last; power *= 2) {
    for (const int64_t value : {power, 3 * power, unit * power, 3 * unit * power}) {
      if (value < last) values.push_back(value);
    }
  }
  return values;
}

std::string Spell(const std::string& verb, std::initializer_list<Loops> parts) {
  std::string loops;
  for (const Loops& part : parts) {
    for (const std::string& loop : part) absl::StrAppend(&loops, " ", loop);
  }
  return loops.empty() ? "" : verb + loops;
}

}  // namespace hone::space
