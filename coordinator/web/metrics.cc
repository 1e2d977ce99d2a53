#include "coordinator/web/metrics.h"

#include <prometheus/counter.h>
#include <prometheus/gauge.h>
#include <prometheus/histogram.h>
#include <prometheus/registry.h>
#include <prometheus/text_serializer.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <ctime>
#include <filesystem>
#include <fstream>

#include "absl/strings/ascii.h"
#include "absl/strings/strip.h"
#include "common/rpc/messages.h"

namespace hone {
namespace {

using prometheus::Labels;
using prometheus::Registry;

auto& Gauges(Registry& registry, const char* name, const char* help) {
  return prometheus::BuildGauge().Name(name).Help(help).Register(registry);
}

auto& Counters(Registry& registry, const char* name, const char* help) {
  return prometheus::BuildCounter().Name(name).Help(help).Register(registry);
}

std::string LabelOf(const std::string& enumerator, absl::string_view prefix) {
  return absl::AsciiStrToLower(absl::StripPrefix(enumerator, prefix));
}

Labels OutcomeLabel(v1::Outcome outcome) {
  return {{"outcome", LabelOf(v1::Outcome_Name(outcome), "OUTCOME_")}};
}

Labels StateLabel(v1::JobState state) {
  return {{"state", LabelOf(v1::JobState_Name(state), "JOB_STATE_")}};
}

Labels ResultLabel(bool committed) { return {{"result", committed ? "committed" : "failed"}}; }

void AddWorkerMetrics(Registry& registry, const std::vector<v1::Worker>& connected) {
  auto& workers = Gauges(registry, "hone_workers", "Connected workers.");
  auto& excluded =
      Gauges(registry, "hone_workers_excluded", "Workers whose health keeps trials from them.");
  auto& slots = Gauges(registry, "hone_worker_slots", "Leases that the workers can hold.");
  auto& leases = Gauges(registry, "hone_leases", "Leases that the workers hold.");
  for (const v1::WorkerKind kind : {v1::WORKER_KIND_BUILDER, v1::WORKER_KIND_RUNNER}) {
    const std::string name = LabelOf(v1::WorkerKind_Name(kind), "WORKER_KIND_");
    const Labels labels = {{"kind", name}};
    // An alert on "none is left" needs a series that says 0.
    workers.Add({{"kind", name}, {"health", "ok"}});
    for (auto* family : {&excluded, &slots, &leases}) family->Add(labels);
    for (const v1::Worker& worker : connected) {
      if (worker.info().kind() != kind) continue;
      workers.Add({{"kind", name}, {"health", worker.health()}}).Increment();
      excluded.Add(labels).Increment(worker.excluded() ? 1 : 0);
      slots.Add(labels).Increment(worker.info().slots());
      leases.Add(labels).Increment(worker.leases());
    }
  }
}

void AddLeaseMetrics(Registry& registry, const Dispatcher::Counts& counts) {
  auto& waiting = Gauges(registry, "hone_leases_waiting", "Work that no worker has yet.");
  waiting.Add({{"kind", "builder"}}).Set(counts.waiting_builds);
  waiting.Add({{"kind", "runner"}}).Set(counts.waiting_batches);
  Counters(registry, "hone_leases_given_total", "Leases given since it began to lead.")
      .Add({})
      .Increment(counts.leases_given);
  Counters(registry, "hone_leases_lost_total", "Those of them that were lost with their worker.")
      .Add({})
      .Increment(counts.leases_lost);
}

void AddJobMetrics(Registry& registry, const std::vector<v1::Job>& unfinished) {
  auto& jobs = Gauges(registry, "hone_jobs", "Unfinished jobs.");
  for (const v1::JobState state : {v1::JOB_STATE_QUEUED, v1::JOB_STATE_RUNNING}) {
    jobs.Add(StateLabel(state)).Increment(std::ranges::count(unfinished, state, &v1::Job::state));
  }
  const auto waits = [](const v1::Job& job) {
    return std::ranges::any_of(
        job.progress(), [](const v1::Progress& part) { return !part.waiting_for().empty(); });
  };
  Gauges(registry, "hone_jobs_waiting", "Unfinished jobs for which no fitting worker is connected.")
      .Add({})
      .Set(std::ranges::count_if(unfinished, waits));
}

// Under the names that Prometheus's own client libraries use.
void AddProcessMetrics(Registry& registry) {
  const auto set = [&registry](const char* name, const char* help, double value) {
    Gauges(registry, name, help).Add({}).Set(value);
  };
  double virtual_pages = 0;
  double resident_pages = 0;
  std::ifstream("/proc/self/statm") >> virtual_pages >> resident_pages;
  set("process_resident_memory_bytes", "Memory in use.", resident_pages * getpagesize());
  set("process_virtual_memory_bytes", "Address space in use.", virtual_pages * getpagesize());
  const auto entries = [](const char* folder) {
    std::error_code error;
    return std::distance(std::filesystem::directory_iterator(folder, error), {});
  };
  set("process_open_fds", "Open descriptors.", entries("/proc/self/fd"));
  set("process_threads", "Threads.", entries("/proc/self/task"));
  rlimit descriptors = {};
  getrlimit(RLIMIT_NOFILE, &descriptors);
  set("process_max_fds", "The limit on open descriptors.", descriptors.rlim_cur);
  Counters(registry, "process_cpu_seconds_total", "CPU time used.")
      .Add({})
      .Increment(static_cast<double>(std::clock()) / CLOCKS_PER_SEC);
}

class PrometheusMetrics : public Metrics {
 public:
  // Every counter starts at 0, so that a rate sees its first rise.
  PrometheusMetrics() {
    for (int outcome = v1::OUTCOME_OK; outcome <= v1::Outcome_MAX; ++outcome) {
      trials_.Add(OutcomeLabel(static_cast<v1::Outcome>(outcome)));
    }
    for (const auto state : {v1::JOB_STATE_DONE, v1::JOB_STATE_FAILED, v1::JOB_STATE_CANCELLED}) {
      ended_jobs_.Add(StateLabel(state));
    }
    for (const bool committed : {true, false}) writes_.Add(ResultLabel(committed));
    Gauges(registry_, "hone_build_info", "Always 1.")
        .Add({{"version", std::string(HoneVersion())}})
        .Set(1);
    Gauges(registry_, "process_start_time_seconds", "When it started, in Unix time.")
        .Add({})
        .SetToCurrentTime();
  }

  void Wrote(absl::Duration took, bool committed) override {
    writes_.Add(ResultLabel(committed)).Increment();
    if (committed) commit_seconds_.Observe(absl::ToDoubleSeconds(took));
  }

  void StoredTrial(v1::Outcome outcome) override { trials_.Add(OutcomeLabel(outcome)).Increment(); }

  void EndedJob(v1::JobState state) override { ended_jobs_.Add(StateLabel(state)).Increment(); }

  std::string Text(const Coordinator& coordinator) const override {
    Registry now;
    const absl::StatusOr<std::shared_ptr<Tenure>> tenure = coordinator.tenure();
    Gauges(now, "hone_leader", "1 if this coordinator leads, 0 if it stands by.")
        .Add({})
        .Set(tenure.ok() ? 1 : 0);
    if (tenure.ok()) {
      AddWorkerMetrics(now, (*tenure)->dispatcher.ListWorkers());
      AddLeaseMetrics(now, (*tenure)->dispatcher.counts());
      AddJobMetrics(now, (*tenure)->jobs.Unfinished());
    }
    AddProcessMetrics(now);
    const prometheus::TextSerializer serializer;
    return serializer.Serialize(now.Collect()) + serializer.Serialize(registry_.Collect());
  }

 private:
  using CounterFamily = prometheus::Family<prometheus::Counter>;

  Registry registry_;
  CounterFamily& trials_ = Counters(registry_, "hone_trials_total", "Trials stored.");
  CounterFamily& ended_jobs_ = Counters(registry_, "hone_jobs_ended_total", "Jobs that ended.");
  CounterFamily& writes_ = Counters(registry_, "hone_store_writes_total", "Database writes.");
  prometheus::Histogram& commit_seconds_ =
      prometheus::BuildHistogram()
          .Name("hone_store_commit_seconds")
          .Help("How long a write took to commit, with its wait for other writes.")
          .Register(registry_)
          .Add({}, prometheus::Histogram::BucketBoundaries{0.001, 0.0025, 0.005, 0.01, 0.025, 0.05,
                                                           0.1, 0.25, 0.5, 1, 2.5, 5, 10});
};

}  // namespace

std::unique_ptr<Metrics> Metrics::Create() { return std::make_unique<PrometheusMetrics>(); }

}  // namespace hone
