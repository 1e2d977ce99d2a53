#include "coordinator/space/knob_space.h"

#include <optional>
#include <string>
#include <utility>

#include "common/base/interruption.h"
#include "common/schedule/knob_text.h"

namespace hone {
namespace {

// Checking the constraints is all the work that this space has, and is far quicker than planning.
constexpr int kChecksPerEvaluation = 64;

class KnobSpace final : public Space {
 public:
  KnobSpace(std::vector<Knob> knobs, KnobCheck check)
      : knobs_(std::move(knobs)), check_(std::move(check)) {}

  int family_count() const override { return 1; }
  std::span<const Knob> knobs(int /*family*/) const override { return knobs_; }
  absl::Status WhyIllegal(const Point& point) const override { return check_(ValuesAt(point)); }
  bool HasEstimate() const override { return false; }
  int64_t evaluations() const override { return checks_ / kChecksPerEvaluation; }

  bool MeetsConstraints(const Point& point) const override {
    ++checks_;
    return WhyIllegal(point).ok();
  }

  CandidatePtr Evaluate(const Point& point) override {
    if (!CheckInterruption().ok() || !MeetsConstraints(point)) return nullptr;
    const uint64_t key = std::hash<std::string_view>()(
        {reinterpret_cast<const char*>(point.choices.data()), point.choices.size() * sizeof(int)});
    return std::make_shared<const PlannedCandidate>(
        PlannedCandidate{key, key, point, {.seconds = 1}});
  }

  std::string Text(const PlannedCandidate& candidate) const override {
    return FixedKnobsText(knobs_, ValuesAt(PointOf(candidate)));
  }

  CandidatePtr Recognise(const std::string& text) override { return Find(text, /*exact=*/true); }
  CandidatePtr Nearest(const std::string& text) override { return Find(text, /*exact=*/false); }

 private:
  // A user declares knobs in any order.
  int MendingReach() const override { return static_cast<int>(knobs_.size()); }

  CandidatePtr Find(const std::string& text, bool exact) {
    const KnobValues values = ReadKnobValues(text);
    if (values.empty() != knobs_.empty()) return nullptr;
    Point point = InitialPoint(0);
    for (size_t i = 0; i < knobs_.size(); ++i) {
      const auto found = values.find(knobs_[i].name);
      if (found == values.end()) continue;
      point.choices[i] = NearestChoice(knobs_[i], found->second);
      if (exact && knobs_[i].values[point.choices[i]] != found->second) return nullptr;
    }
    return Evaluate(point);
  }

  std::vector<Knob> knobs_;
  KnobCheck check_;
  mutable int64_t checks_ = 0;
};

}  // namespace

std::unique_ptr<Space> MakeKnobSpace(std::vector<Knob> knobs, KnobCheck check) {
  return std::make_unique<KnobSpace>(std::move(knobs), std::move(check));
}

}  // namespace hone
