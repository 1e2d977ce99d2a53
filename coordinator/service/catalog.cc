#include "coordinator/service/catalog.h"

#include <limits>
#include <set>

#include "absl/strings/str_cat.h"
#include "common/base/interruption.h"
#include "common/base/status.h"
#include "common/rpc/messages.h"
#include "coordinator/request/choice.h"
#include "coordinator/request/paging.h"
#include "coordinator/request/resolved_workload.h"
#include "coordinator/request/task_graph.h"
#include "coordinator/service/record_labels.h"

namespace hone {
namespace {

constexpr int kMaxTop = 1'000;
constexpr size_t kMaxCachedSourceBytes = 1 << 20;

template <typename Request>
absl::StatusOr<std::optional<ResolvedWorkload>> AskedWorkload(const Request& request) {
  if (!request.has_workload()) return std::nullopt;
  HONE_ASSIGN_OR_RETURN(ResolvedWorkload asked, ResolvedWorkload::Create(request.workload()));
  return asked;
}

}  // namespace

absl::StatusOr<std::shared_ptr<const ResolvedWorkload>> Catalog::SourceOf(
    const StoredRecord& stored) {
  std::unique_lock lock(mutex_);
  const auto known = sources_.find(stored.source_id);
  std::shared_ptr<const ResolvedWorkload> source =
      known == sources_.end() ? nullptr : known->second;
  lock.unlock();
  if (source == nullptr) {
    const absl::StatusOr<v1::WorkloadSpec> spec = store_.ReadSource(stored.source_id);
    absl::StatusOr<ResolvedWorkload> resolved =
        spec.ok() ? ResolvedWorkload::Create(*spec) : spec.status();
    if (absl::IsDataLoss(resolved.status()) || absl::IsInvalidArgument(resolved.status())) {
      return absl::DataLossError(absl::StrCat("record ", stored.record.id(),
                                              " is left out: ", resolved.status().message()));
    }
    HONE_RETURN_IF_ERROR(resolved.status());
    source = std::make_shared<const ResolvedWorkload>(*std::move(resolved));
    const std::lock_guard insertion_lock(mutex_);
    if (source_bytes_ > kMaxCachedSourceBytes) {
      sources_.clear();
      source_bytes_ = 0;
    }
    sources_.emplace(stored.source_id, source);
    source_bytes_ += spec->ByteSizeLong();
  }
  return source;
}

absl::StatusOr<v1::Record> Catalog::Present(const StoredRecord& stored,
                                            const std::optional<ResolvedWorkload>& asked,
                                            bool with_code) {
  const auto present = [&](const ResolvedWorkload& workload) {
    absl::StatusOr<v1::Record> record = workload.Present(stored.record);
    if (record.ok() && with_code) workload.AddCode(*record);
    return record;
  };
  if (asked) return present(*asked);
  HONE_ASSIGN_OR_RETURN(const auto source, SourceOf(stored));
  return present(*source);
}

absl::StatusOr<v1::GetBestResponse> Catalog::GetBest(const v1::GetBestRequest& request,
                                                     bool with_code) {
  if (request.top() < 0 || request.top() > kMaxTop) {
    return absl::InvalidArgumentError(absl::StrCat("top must be from 1 to ", kMaxTop));
  }
  HONE_ASSIGN_OR_RETURN(const auto asked, AskedWorkload(request));
  const std::string& key = asked ? asked->key : request.workload_key();
  if (key.empty()) return absl::InvalidArgumentError("give a workload or a workload_key");
  HONE_ASSIGN_OR_RETURN(
      const Target target,
      LookUpTarget(store_, machines_, key, TargetOrDefault(request.target(), request.workload()),
                   request.target_options()));
  std::vector<std::string> warnings;
  HONE_ASSIGN_OR_RETURN(const StoredRecord best,
                        LookUpBest(store_, key, target, request.nearest(), warnings));
  v1::GetBestResponse response;
  response.mutable_warnings()->Add(warnings.begin(), warnings.end());
  const auto add = [&](const StoredRecord& stored) -> absl::Status {
    HONE_ASSIGN_OR_RETURN(v1::Record record, Present(stored, asked, with_code));
    record.set_shown_seconds(ShownSeconds(record, best.record, request.of_model()));
    *response.add_records() = std::move(record);
    return absl::OkStatus();
  };
  const absl::Status first = add(best);
  HONE_RETURN_IF_ERROR(absl::IsDataLoss(first) ? DamagedBest(best.record) : first);
  // A schedule that was measured again has several records.
  std::set<std::string> shown = {best.record.schedule()};
  for (int limit = request.top(); response.records_size() < request.top(); limit *= 4) {
    HONE_ASSIGN_OR_RETURN(const std::vector<StoredRecord> ranking,
                          store_.Ranking(key, best.record.target(), limit));
    for (const StoredRecord& stored : ranking) {
      if (response.records_size() < request.top() &&
          shown.insert(stored.record.schedule()).second) {
        const absl::Status added = add(stored);
        if (!absl::IsDataLoss(added)) HONE_RETURN_IF_ERROR(added);
        if (!added.ok()) response.add_warnings(std::string(added.message()));
      }
    }
    if (ranking.size() < limit) break;
  }
  return response;
}

absl::StatusOr<v1::ListRecordsResponse> Catalog::ListRecords(const v1::ListRecordsRequest& request,
                                                             bool with_code) {
  HONE_ASSIGN_OR_RETURN(const Page page, ReadPage(request, 0));
  HONE_ASSIGN_OR_RETURN(const auto asked, AskedWorkload(request));
  RecordFilter filter{
      .id = request.record_id(), .job_id = request.job_id(), .after_seq = page.token};
  filter.workload_key = asked ? asked->key : request.workload_key();
  if (!request.target().empty() || request.target_options().ByteSizeLong() > 0) {
    HONE_ASSIGN_OR_RETURN(const Target target,
                          LookUpTarget(store_, machines_, filter.workload_key, request.target(),
                                       request.target_options()));
    filter.target = TargetText(target);
  }
  std::vector<std::string> skipped;
  HONE_ASSIGN_OR_RETURN(const std::vector<StoredRecord> records,
                        store_.ListRecords(filter, page.size + 1, &skipped));
  v1::ListRecordsResponse response;
  response.mutable_warnings()->Add(skipped.begin(), skipped.end());
  size_t bytes = 0;
  for (int i = 0; i < records.size(); ++i) {
    if (i == page.size || bytes > kPageBytes) {
      response.set_next_page_token(absl::StrCat(records[i - 1].seq));
      break;
    }
    absl::StatusOr<v1::Record> record = Present(records[i], asked, with_code);
    if (absl::IsDataLoss(record.status())) {
      response.add_warnings(std::string(record.status().message()));
      continue;
    }
    HONE_RETURN_IF_ERROR(record.status());
    bytes += (*response.add_records() = *std::move(record)).ByteSizeLong();
  }
  return response;
}

absl::StatusOr<v1::ListBestsResponse> Catalog::ListBests(const v1::ListBestsRequest& request,
                                                         bool with_code) {
  constexpr int kBestsPerRead = 200;
  HONE_ASSIGN_OR_RETURN(Page page, ReadPage(request, std::numeric_limits<int64_t>::max()));
  RecordLabels labels(store_);
  v1::ListBestsResponse response;
  size_t bytes = 0;
  for (bool more = true; more;) {
    std::vector<std::string> skipped;
    HONE_ASSIGN_OR_RETURN(const std::vector<StoredRecord> bests,
                          store_.ListBests(page.token, kBestsPerRead, &skipped));
    response.mutable_warnings()->Add(skipped.begin(), skipped.end());
    for (const StoredRecord& best : bests) {
      HONE_RETURN_IF_ERROR(CheckInterruption());
      if (response.records_size() == page.size || bytes > kPageBytes) {
        response.set_next_page_token(absl::StrCat(page.token));
        return response;
      }
      page.token = best.seq;
      absl::StatusOr<v1::Record> record = Present(best, std::nullopt, with_code);
      if (absl::IsDataLoss(record.status())) {
        response.add_warnings(std::string(record.status().message()));
        continue;
      }
      HONE_RETURN_IF_ERROR(record.status());
      HONE_ASSIGN_OR_RETURN(const auto source, SourceOf(best));
      HONE_RETURN_IF_ERROR(labels.AddTo(*record, *source));
      if (!HasWords(*record, request.search())) continue;
      record->set_shown_seconds(record->seconds());
      bytes += (*response.add_records() = *std::move(record)).ByteSizeLong();
    }
    more = bests.size() == kBestsPerRead;
  }
  return response;
}

absl::StatusOr<v1::Space> Catalog::GetSpace(const v1::GetSpaceRequest& request) {
  HONE_ASSIGN_OR_RETURN(const ResolvedWorkload resolved,
                        ResolvedWorkload::Create(request.workload()));
  HONE_ASSIGN_OR_RETURN(const Target target,
                        LookUpTarget(store_, machines_, resolved.key,
                                     TargetOrDefault(request.target(), request.workload()),
                                     request.target_options()));
  const ScheduleChooser chooser{store_, planner_, resolved, target};
  HONE_ASSIGN_OR_RETURN(const auto given, chooser.ChooseTemplate(request.schedule()));
  HONE_ASSIGN_OR_RETURN(const auto templates, planner_.PlanSpace(resolved.workload, target, given));
  v1::Space space;
  space.set_workload_key(resolved.key);
  space.set_target(TargetText(target));
  for (const Template& part : templates) {
    v1::Space::Template& entry = *space.add_templates();
    entry.set_text(part.Text(resolved.workload));
    entry.set_size(part.Size());
    space.set_size(space.size() + entry.size());
    for (const Knob& knob : part.knobs()) {
      v1::Space::Knob& listed = *entry.add_knobs();
      listed.set_name(knob.name);
      listed.mutable_values()->Add(knob.values.begin(), knob.values.end());
      listed.set_initial(knob.initial);
    }
  }
  return space;
}

absl::StatusOr<v1::ListTasksResponse> Catalog::ListTasks(const v1::ListTasksRequest& request) {
  HONE_ASSIGN_OR_RETURN(const TaskGraph graph, TaskGraph::Create(store_, planner_, machines_,
                                                                 {request, request.target()}));
  v1::ListTasksResponse response;
  for (const auto& target : graph.LookUpTargets(store_, machines_, request.target_options())) {
    const v1::Task& known = graph.tasks[response.tasks_size()].task;
    v1::Task& task = *response.add_tasks() = known;
    if (!absl::IsNotFound(target.status())) HONE_RETURN_IF_ERROR(target.status());
    if (target.ok()) task.set_target(TargetText(*target));
  }
  return response;
}

}  // namespace hone
