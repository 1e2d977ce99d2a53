#include "tests/coordinator/service/fakes.h"

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <deque>
#include <set>

#include "absl/strings/str_cat.h"
#include "common/base/status.h"

namespace hone {
namespace {

absl::StatusOr<Template> SpaceOf(const Workload& workload, const Target& target,
                                 const std::optional<std::string>& user_template) {
  const Tensor& output = workload.tensors.back();
  return Template::Parse(user_template.value_or(absl::StrCat(
                             "knob F = ", kDefaultKnob, " in 1..", kDefaultKnob, "\n", output.name,
                             ": split ", output.stage->axes[0].name, " by F\n")),
                         workload, target);
}

class FakeSearch : public Search {
 public:
  FakeSearch(Template space, const Workload& workload, const std::vector<std::string>& hints,
             std::function<void()> on_propose)
      : space_(std::move(space)),
        canonical_(WithCanonicalNames(workload)),
        on_propose_(std::move(on_propose)) {
    const std::vector<int64_t>& values = space_.knobs()[0].values;
    for (const std::string& hint : hints) {
      if (std::ranges::count(values, KnobOf(hint)) > 0) order_.push_back(KnobOf(hint));
    }
    order_.insert(order_.end(), values.begin(), values.end());
  }

  std::vector<std::string> Propose(int count) override {
    on_propose_();
    proposing_ = true;
    std::vector<std::string> schedules;
    for (; !order_.empty() && schedules.size() < count; order_.pop_front()) {
      if (seen_.insert(order_.front()).second) {
        schedules.push_back(space_.Fixed({{order_.front()}}).Text(canonical_));
      }
    }
    return schedules;
  }

  void Observe(const std::string& schedule, std::optional<double> time) override {
    seen_.insert(KnobOf(schedule));
    if (proposing_ && time) ++observed_;
  }

  bool Converged() const override { return observed_ >= kConvergesAfter; }
  std::optional<double> ModelAccuracy() const override { return std::nullopt; }

 private:
  const Template space_;
  const Workload canonical_;
  const std::function<void()> on_propose_;
  std::deque<int64_t> order_;
  std::set<int64_t> seen_;
  bool proposing_ = false;
  int observed_ = 0;
};

int KnobIn(const v1::Candidate& candidate) { return std::stoi(candidate.kernel().shared_object()); }

double SecondsOf(const v1::Candidate& candidate) {
  return 1e-3 * (1 + std::abs(KnobIn(candidate) - kFastest));
}

}  // namespace

int KnobOf(const std::string& schedule) {
  const size_t knob = schedule.find("F = ");
  return knob == std::string::npos ? kPlainKnob : std::stoi(schedule.substr(knob + 4));
}

Planner FakePlanner(std::function<void()> on_propose) {
  return {.default_schedule = [](const Workload& workload, const Target& target,
                                 const auto& user_template) -> absl::StatusOr<std::string> {
            HONE_ASSIGN_OR_RETURN(const Template space, SpaceOf(workload, target, user_template));
            return space.Fixed(space.InitialValues()).Text(WithCanonicalNames(workload));
          },
          .create_search =
              [on_propose = std::move(on_propose)](
                  const Workload& workload, const Target& target,
                  const SearchOptions& options) -> absl::StatusOr<std::unique_ptr<Search>> {
            HONE_ASSIGN_OR_RETURN(const Template space,
                                  SpaceOf(workload, target, options.user_template));
            return std::make_unique<FakeSearch>(space, workload, options.hints, on_propose);
          },
          .generate_space =
              [](const Workload& workload, const Target& target, const Template* given) {
                return std::vector{given != nullptr ? *given
                                                    : *SpaceOf(workload, target, std::nullopt)};
              },
          .default_seconds = [](const auto&... /*arguments*/) { return 1.0; }};
}

v1::WorkerInfo BuilderInfo(const std::string& compiler) {
  v1::WorkerInfo info;
  info.set_kind(v1::WORKER_KIND_BUILDER);
  info.set_slots(2);
  info.add_devices("cpu");
  info.set_compiler(compiler);
  return info;
}

v1::WorkerInfo RunnerInfo(const std::string& target, const std::string& name) {
  v1::WorkerInfo info;
  info.set_kind(v1::WORKER_KIND_RUNNER);
  info.set_name(name);
  info.set_slots(1);
  info.set_target(TargetText(*ParseTarget(target)));
  return info;
}

LeaseHandler FakeBuilder(Fault fault) {
  return [fault = std::move(fault)](const v1::Lease& lease, Reporter& reporter) {
    v1::Report report;
    if (lease.has_show()) {
      report.set_text("loops of " + lease.show().schedule());
    } else if (lease.has_library()) {
      v1::File& file = *report.mutable_library()->add_files();
      file.set_name(lease.library().name());
      const v1::Kernel& kernel = lease.library().program().tasks(0).kernel();
      file.set_data(kernel.object() + std::string(5 << 20, ' '));
    } else {
      static std::atomic<int> builds = 0;
      const int knob = KnobOf(lease.compile().schedule());
      if (const v1::Outcome outcome = fault ? fault(knob, reporter) : v1::OUTCOME_OK;
          outcome == v1::OUTCOME_OK) {
        report.mutable_kernel()->set_object(absl::StrCat(knob, " #", ++builds));
        report.mutable_kernel()->set_shared_object(report.kernel().object());
      } else {
        report.mutable_compile_failure()->set_outcome(outcome);
        report.mutable_compile_failure()->set_message("planted");
      }
    }
    reporter.Send(report);
    return absl::OkStatus();
  };
}

LeaseHandler FakeRunner(Fault fault) {
  return [fault = std::move(fault)](const v1::Lease& lease, Reporter& reporter) {
    v1::Report report;
    v1::Measurement& measurement = *report.mutable_measurement();
    const auto passes = [&](const v1::Candidate& candidate) {
      measurement.Clear();
      measurement.set_candidate_id(candidate.id());
      measurement.set_outcome(fault ? fault(KnobIn(candidate), reporter) : v1::OUTCOME_OK);
      if (measurement.outcome() == v1::OUTCOME_OK) return true;
      measurement.set_message("planted");
      if (!reporter.Cancelled()) reporter.Send(report);
      return false;
    };
    const v1::BatchWork& batch = lease.batch();
    if (!passes(batch.baseline())) return absl::OkStatus();
    const v1::Candidate* best =
        batch.has_incumbent() && passes(batch.incumbent()) ? &batch.incumbent() : nullptr;
    for (const v1::Candidate& candidate : batch.candidates()) {
      if (reporter.Cancelled() || !passes(candidate)) continue;
      measurement.set_seconds(SecondsOf(candidate));
      measurement.add_samples(SecondsOf(candidate));
      if (best != nullptr) {
        measurement.set_reference_id(best->id());
        measurement.set_ratio(SecondsOf(candidate) / SecondsOf(*best));
      }
      measurement.set_confirmed(measurement.ratio() < 1);
      if (measurement.confirmed()) best = &candidate;
      reporter.Send(report);
    }
    return absl::OkStatus();
  };
}

}  // namespace hone
