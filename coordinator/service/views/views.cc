#include "coordinator/service/views/views.h"

#include <limits>
#include <map>
#include <utility>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "common/base/status.h"
#include "common/rpc/applied_steps.h"
#include "common/rpc/json.h"
#include "coordinator/page/page.h"
#include "coordinator/request/send_file.h"
#include "coordinator/service/views/knob_effects.h"
#include "coordinator/service/views/trial_series.h"

namespace hone {
namespace {

constexpr int kJobsPerPage = 25;
// Short reads bound the memory, and leave the database's connections to others in between.
constexpr int kRecordsPerRead = 1'000;

// Drops the long texts that no page shows. A model's job has them for each task.
void Lighten(v1::Job& job, bool with_steps) {
  for (v1::Progress& progress : *job.mutable_progress()) {
    if (progress.has_task()) {
      progress.mutable_task()->clear_workload();
      progress.mutable_task()->clear_schedule();
    }
    progress.clear_best();
    progress.clear_job_best();
    if (progress.has_generated()) progress.mutable_generated()->clear_source();
    if (!progress.has_shown()) continue;
    v1::Record& record = *progress.mutable_shown();
    record.set_schedule(with_steps ? AppliedSteps(record) : "");
    record.clear_source();
    record.clear_samples();
  }
}

// Returns a JSON object with the effects of the knobs on each target. It is empty for a model, and
// until the job has ended, since every answer would have to read all trials again.
absl::StatusOr<std::string> KnobsJson(Store& store, const v1::Job& job) {
  std::vector<std::string> entries;
  for (const v1::Progress& part : job.progress()) {
    if (part.has_task() || !HasEnded(job)) break;
    HONE_ASSIGN_OR_RETURN(
        const std::vector<StoredRecord> read,
        store.ListRecords({.job_id = job.id(), .target = part.target()}, KnobEffects::kMostTrials));
    KnobEffects effects;
    for (const auto& [record, source_id, seq] : read) {
      const bool good = record.outcome() == v1::OUTCOME_OK;
      effects.Add(ReadKnobValues(record.schedule()),
                  good ? std::optional(RankedSeconds(record)) : std::nullopt);
    }
    entries.push_back(JsonOf(part.target()) + ":" + JsonOf(effects.Fit()));
  }
  return "{" + absl::StrJoin(entries, ",") + "}";
}

}  // namespace

absl::StatusOr<std::string> ClusterView(const Dispatcher& dispatcher, Jobs& jobs,
                                        const std::string& page_token) {
  v1::ListJobsRequest request;
  request.set_page_size(kJobsPerPage);
  request.set_page_token(page_token);
  HONE_ASSIGN_OR_RETURN(v1::ListJobsResponse listed, jobs.List(request));
  for (v1::Job& job : *listed.mutable_jobs()) Lighten(job, /*with_steps=*/false);
  v1::ListWorkersResponse connected;
  for (v1::Worker& worker : dispatcher.ListWorkers()) {
    *connected.add_workers() = std::move(worker);
  }
  return absl::StrFormat(R"({"listed":%s,"connected":%s})", JsonOf(listed), JsonOf(connected));
}

std::string BestsView(v1::ListBestsResponse listed) {
  for (v1::Record& record : *listed.mutable_records()) {
    record.clear_schedule();
    record.clear_source();
    record.clear_samples();
  }
  return JsonOf(listed);
}

absl::StatusOr<std::string> JobView(Store& store, v1::Job job, int64_t after, int limit) {
  std::map<std::pair<std::string, std::string>, TrialSeries> series;
  RecordFilter filter{.job_id = job.id(), .after_seq = after};
  bool more = true;
  while (more && limit > 0) {
    const int wanted = std::min(limit, kRecordsPerRead);
    HONE_ASSIGN_OR_RETURN(const std::vector<StoredRecord> read, store.ListRecords(filter, wanted));
    for (const StoredRecord& stored : read) {
      series[{stored.record.workload_key(), stored.record.target()}].Add(stored.record);
      filter.after_seq = stored.seq;
    }
    more = std::ssize(read) == wanted;
    limit -= wanted;
  }
  HONE_ASSIGN_OR_RETURN(const std::string knobs, more ? "{}" : KnobsJson(store, job));
  Lighten(job, /*with_steps=*/true);
  const auto one = [](std::string* json, const auto& entry) { *json += entry.second.Json(); };
  return absl::StrFormat(R"({"job":%s,"series":[%s],"knobs":%s,"cursor":"%d","more":%s})",
                         JsonOf(job), absl::StrJoin(series, ",", one), knobs, filter.after_seq,
                         more ? "true" : "false");
}

absl::Status RenderReport(Store& store, Jobs& jobs, const v1::RenderReportRequest& request,
                          const Caller<v1::Download>& caller) {
  HONE_ASSIGN_OR_RETURN(v1::Job job, jobs.Get(request.job_id()));
  HONE_ASSIGN_OR_RETURN(const std::string view,
                        JobView(store, std::move(job), 0, std::numeric_limits<int>::max()));
  SendFile(caller, "report.html", ReportPage(view));
  return absl::OkStatus();
}

}  // namespace hone
