#include "coordinator/search/buckets.h"

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "absl/strings/str_cat.h"
#include "common/base/check.h"
#include "common/schedule/template.h"

namespace hone {
namespace {

constexpr const char* kBucketWord = "bucket ";
// One trial in this many takes every part's leader, and so times those again.
constexpr int kLeadersEvery = 4;

// Returns a part's steps as a bucket has them, with numbers in place of knobs.
std::string StepsOf(const std::string& schedule, const Workload& canonical, const Target& target) {
  const absl::StatusOr<Template> fixed = Template::Parse(schedule, canonical, target);
  HONE_CHECK(fixed.ok());
  const std::string text = ScheduleText(*fixed->Instantiate(fixed->InitialValues()), canonical);
  return text.substr(text.find('\n') + 1);
}

std::string BucketHead(const Workload& canonical, const Cuts& cuts, size_t bucket) {
  return absl::StrCat(kBucketWord, canonical.sizes[cuts.size].name, " <= ", cuts.ends[bucket],
                      "\n");
}

class PartSearch final : public Search {
 public:
  PartSearch(const Workload& workload, Target target, std::vector<std::unique_ptr<Search>> searches)
      : canonical_(WithCanonicalNames(workload)),
        target_(std::move(target)),
        cuts_(CutsOf(workload)) {
    for (std::unique_ptr<Search>& search : searches) parts_.push_back({std::move(search)});
    for (size_t i = 0; i < cuts_.ends.size(); ++i) parts_[i].point = BucketPoint(workload, i);
    parts_.back().point = MainPoint(workload);
  }

  std::vector<std::string> Propose(int count) override {
    std::vector<std::string> joined;
    for (int repeats = 0; std::ssize(joined) < count && repeats < kLeadersEvery;) {
      const bool leaders = ++proposals_ % kLeadersEvery == 0;
      std::vector<std::string> schedules;
      for (Part& part : parts_) {
        std::vector<std::string> fresh;
        if (!leaders || part.times.empty()) fresh = part.search->Propose(1);
        if (!fresh.empty()) Introduce(part, fresh[0]);
        if (part.first.empty() && part.times.empty()) return joined;
        schedules.push_back(fresh.empty() ? part.Leader() : fresh[0]);
      }
      std::string text = JoinParts(canonical_, target_, schedules);
      repeats = seen_.insert(text).second ? 0 : repeats + 1;
      if (repeats == 0) joined.push_back(std::move(text));
    }
    return joined;
  }

  // A failure counts against each part that has not been timed in another trial.
  void Observe(const std::string& schedule, std::optional<double> time) override {
    seen_.insert(schedule);
    for (size_t i = 0; i < parts_.size() && !time; ++i) {
      const std::string own = PartOf(schedule, i);
      std::map<std::string, std::map<std::string, double>>& times = parts_[i].times;
      if (times.contains(own)) times[own].erase(schedule);
      if (times.contains(own) && !times[own].empty()) continue;
      times.erase(own);
      parts_[i].search->Observe(own, std::nullopt);
    }
  }

  void ObserveAt(const std::string& schedule, const SizePoint& point, double seconds) override {
    const auto part = std::ranges::find(parts_, point, &Part::point);
    if (part == parts_.end()) return;
    const std::string own = PartOf(schedule, part - parts_.begin());
    part->times[own][schedule] = seconds;
    part->search->Observe(own, MeanOf(part->times[own]));
  }

  bool Converged() const override { return parts_.back().search->Converged(); }
  std::optional<double> ModelAccuracy() const override {
    return parts_.back().search->ModelAccuracy();
  }

 private:
  static double MeanOf(const std::map<std::string, double>& trials) {
    double total = 0;
    for (const auto& [trial, seconds] : trials) total += seconds;
    return total / static_cast<double>(trials.size());
  }

  struct Part {
    std::unique_ptr<Search> search;
    SizePoint point;    // The part's schedules are timed here.
    std::string first;  // This stands in for the leader until one has been timed.
    // For each of the part's schedules, this has its time in each trial that contained it.
    std::map<std::string, std::map<std::string, double>> times;
    // This leads from a bucket's steps back to the knobs that they were proposed with.
    std::map<std::string, std::string> proposed;

    const std::string& Leader() const {
      const auto fastest = std::ranges::min_element(
          times, {}, [](const auto& entry) { return MeanOf(entry.second); });
      return fastest == times.end() ? first : fastest->first;
    }
  };

  void Introduce(Part& part, const std::string& schedule) const {
    if (part.first.empty()) part.first = schedule;
    part.proposed[StepsOf(schedule, canonical_, target_)] = schedule;
  }

  // Returns the schedule of one part, or the rest's if the trial had no such bucket.
  std::string PartOf(const std::string& joined, size_t part) const {
    const auto up_to_bucket = [&](size_t start) {
      const size_t end = joined.find(absl::StrCat("\n", kBucketWord), start == 0 ? 0 : start - 1);
      return joined.substr(start, end == std::string::npos ? end : end + 1 - start);
    };
    if (part == cuts_.ends.size()) return up_to_bucket(0);
    const std::string head = BucketHead(canonical_, cuts_, part);
    const size_t start = joined.find(head);
    if (start == std::string::npos) return up_to_bucket(0);
    const std::string steps = up_to_bucket(start + head.size());
    const auto found = parts_[part].proposed.find(steps);
    return found == parts_[part].proposed.end() ? steps : found->second;
  }

  Workload canonical_;
  Target target_;
  Cuts cuts_;
  std::vector<Part> parts_;
  std::set<std::string> seen_;
  int proposals_ = 0;
};

}  // namespace

std::vector<Workload> PartsOfRange(const Workload& workload, const Target& target) {
  const auto [size, ends] = CutsOf(workload);
  if (ends.empty() || target.device != Device::kCpu || !Variants(workload, target).empty()) {
    return {workload};
  }
  std::vector<Workload> parts;
  int64_t low = workload.sizes[size].low;
  for (const int64_t end : ends) {
    parts.push_back(Narrowed(workload, size, {std::exchange(low, end + 1), end}));
  }
  parts.push_back(Narrowed(workload, size, {low, workload.sizes[size].high}));
  // The rest is planned for the point at which the whole is timed. A part that has just one of the
  // typical points takes all its sizes from that.
  const std::vector<int64_t>& values = workload.sizes[size].typical;
  const bool parted = !values.empty() && std::ranges::min(values) <= ends.back();
  for (size_t part = parted ? 0 : ends.size(); part < parts.size(); ++part) {
    const SizePoint point = part < ends.size() ? BucketPoint(workload, part) : MainPoint(workload);
    for (size_t i = 0; i < point.size(); ++i) {
      std::vector<int64_t>& typical = parts[part].sizes[i].typical;
      if (typical.empty() || parted) typical = {point[i]};
    }
  }
  return parts;
}

std::string JoinParts(const Workload& workload, const Target& target,
                      std::span<const std::string> schedules) {
  if (schedules.size() == 1) return schedules[0];
  const Workload canonical = WithCanonicalNames(workload);
  const Cuts cuts = CutsOf(workload);
  std::string text = schedules.back();
  for (size_t i = 0; i < cuts.ends.size(); ++i) {
    text += BucketHead(canonical, cuts, i) + StepsOf(schedules[i], canonical, target);
  }
  return text;
}

std::unique_ptr<Search> SearchInParts(const Workload& workload, const Target& target,
                                      std::vector<std::unique_ptr<Search>> searches) {
  if (searches.size() == 1) return std::move(searches[0]);
  return std::make_unique<PartSearch>(workload, target, std::move(searches));
}

}  // namespace hone
