// The commands that start, follow and end jobs.

#include <pwd.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <future>
#include <string>

#include "absl/strings/str_cat.h"
#include "client/cli/commands.h"
#include "client/cli/connection.h"
#include "client/cli/json.h"
#include "client/cli/progress.h"
#include "client/cli/requests.h"
#include "client/cli/results.h"
#include "client/cli/text.h"
#include "common/base/status.h"
#include "common/files/files.h"
#include "common/rpc/messages.h"
#include "common/rpc/signals.h"

namespace hone {
namespace {

std::string UserName() {
  passwd entry = {};
  passwd* found = nullptr;
  std::array<char, 4096> strings{};
  getpwuid_r(getuid(), &entry, strings.data(), strings.size(), &found);
  return found != nullptr ? ValidUtf8(entry.pw_name) : absl::StrCat(getuid());
}

absl::StatusOr<v1::SubmitJobRequest> JobRequest(const Options& options,
                                                const LoadedWorkload& loaded, v1::JobKind kind) {
  v1::SubmitJobRequest request;
  HONE_RETURN_IF_ERROR(SetWorkloadAndChoices(options, loaded, request));
  request.mutable_targets()->Assign(options.targets.begin(), options.targets.end());
  HONE_ASSIGN_OR_RETURN(*request.mutable_inputs(), LoadInputs(options, loaded));
  request.set_kind(kind);
  request.set_trials(options.trials);
  request.set_time_seconds(absl::ToDoubleSeconds(options.time));
  if (options.seed) request.set_seed(*options.seed);
  request.set_search(options.search);
  request.set_priority(options.priority);
  request.set_runner(options.runner);
  request.set_owner(UserName());
  v1::MeasureOptions& timing = *request.mutable_measure_options();
  timing.set_repeats(options.repeats);
  timing.set_min_seconds(absl::ToDoubleSeconds(options.min_time));
  timing.set_run_timeout_seconds(absl::ToDoubleSeconds(options.run_timeout));
  timing.set_compile_timeout_seconds(absl::ToDoubleSeconds(options.compile_timeout));
  return request;
}

absl::StatusOr<v1::Job> Follow(Connection& connection, const std::string& id) {
  ProgressDisplay display(connection.is_private());
  return connection.WatchJob(id, [&](const v1::Job& job) { display.Update(job); });
}

struct EndedJob {
  v1::Job job;
  bool interrupted;
};

// Submits a job and follows it to its end, which Ctrl-C brings about.
absl::StatusOr<EndedJob> RunJob(Connection& connection, const v1::SubmitJobRequest& request) {
  std::promise<std::string> id;
  std::atomic<bool> interrupted = false;
  const StopSignals signals([&] {
    interrupted = true;
    const std::string submitted = id.get_future().get();
    if (submitted.empty()) return;
    // A private coordinator's failure is also the watch's, which reports it.
    if (!connection.CancelJob(submitted).ok() && !connection.is_private()) {
      Warn(absl::StrCat("job ", submitted, " is not cancelled; Ctrl-C again leaves it running"));
    }
  });
  const absl::StatusOr<v1::Job> submitted = connection.SubmitJob(request);
  id.set_value(submitted.ok() ? submitted->id() : "");
  HONE_RETURN_IF_ERROR(submitted.status());
  HONE_ASSIGN_OR_RETURN(v1::Job job, Follow(connection, submitted->id()));
  return EndedJob{std::move(job), interrupted};
}

absl::StatusOr<Connection> OpenWithWorkers(const Options& options) {
  return Connection::Open(options, {WorkerProgram::kBuilder, WorkerProgram::kRunner});
}

absl::Status StatusOf(const v1::Job& job) {
  if (job.state() == v1::JOB_STATE_DONE) return absl::OkStatus();
  if (job.state() == v1::JOB_STATE_FAILED) return FromError(job.error());
  return absl::AbortedError(absl::StrCat("job ", job.id(), " was ", StateText(job.state())));
}

bool HasBest(const v1::Job& job) {
  return std::ranges::any_of(job.progress(), &v1::Progress::has_best);
}

void PrintJob(const Options& options, const v1::Job& job) {
  if (options.json) {
    PrintJson(job);
  } else if (job.trials_done() > 0 || job.state() != v1::JOB_STATE_FAILED) {
    PrintJobSummary(job);
  }
  for (const std::string& hint : job.hints()) PrintHint(hint, options.json);
}

void PrintNextStep(Options options, const LoadedWorkload& loaded, const v1::Job& job) {
  if (loaded.model && !loaded.model->unsupported.empty()) {
    Print(
        "\nThe records are stored, but this model cannot be built while it has unsupported nodes.");
    return;
  }
  // A runner's name may have been all that told the cluster's targets apart.
  if (!options.runner.empty()) options.targets = {ShortTargetText(job.progress(0).target())};
  Print("\nNext: " + CommandLine("build", options, {"-o", "out", "--name", LibraryName(options)}));
}

absl::Status Detach(const Options& options, const v1::SubmitJobRequest& request) {
  if (options.server.empty()) {
    return absl::InvalidArgumentError(
        "--detach needs --server: private services end with the command that started them");
  }
  HONE_ASSIGN_OR_RETURN(Connection connection, Connection::Open(options));
  HONE_ASSIGN_OR_RETURN(const v1::Job job, connection.SubmitJob(request));
  options.json ? PrintJson(job) : Print(job.id());
  std::vector<std::string> watch = {"hone", "watch", job.id()};
  watch.insert(watch.end(), options.service_flags.begin(), options.service_flags.end());
  Report("Follow it with: " + ShellText(watch));
  return absl::OkStatus();
}

// A job takes no near target, so the record is looked up first.
absl::Status ChooseNearestRecord(const Options& options, Connection& connection,
                                 v1::SubmitJobRequest& request) {
  if (request.workload().has_model()) {
    return absl::InvalidArgumentError(
        "`measure` takes no --nearest for a model; `run --nearest --time-layers` times that");
  }
  v1::GetBestRequest query;
  *query.mutable_workload() = request.workload();
  query.set_target(options.target());
  *query.mutable_target_options() = request.target_options();
  query.set_nearest(true);
  HONE_ASSIGN_OR_RETURN(const v1::GetBestResponse best, connection.GetBest(query));
  std::ranges::for_each(best.warnings(), Warn);
  request.mutable_schedule()->set_record_id(best.records(0).id());
  if (request.targets().empty()) request.add_targets("cpu");  // Not the record's.
  return absl::OkStatus();
}

}  // namespace

absl::Status TuneCommand(const Options& options) {
  HONE_ASSIGN_OR_RETURN(const LoadedWorkload loaded, LoadWorkload(options, Unsupported::kWarn));
  HONE_ASSIGN_OR_RETURN(const auto request, JobRequest(options, loaded, v1::JOB_KIND_TUNE));
  if (options.detach) return Detach(options, request);
  HONE_ASSIGN_OR_RETURN(Connection connection, OpenWithWorkers(options));
  HONE_ASSIGN_OR_RETURN(const EndedJob ended, RunJob(connection, request));
  PrintJob(options, ended.job);
  if (!ended.interrupted || !HasBest(ended.job)) HONE_RETURN_IF_ERROR(StatusOf(ended.job));
  if (!options.json && HasBest(ended.job)) PrintNextStep(options, loaded, ended.job);
  return absl::OkStatus();
}

absl::Status MeasureCommand(const Options& options) {
  HONE_ASSIGN_OR_RETURN(const LoadedWorkload loaded, LoadWorkload(options));
  HONE_ASSIGN_OR_RETURN(auto request, JobRequest(options, loaded, v1::JOB_KIND_MEASURE));
  HONE_ASSIGN_OR_RETURN(Connection connection, OpenWithWorkers(options));
  if (options.nearest && request.schedule().from_case() == v1::ScheduleChoice::FROM_NOT_SET) {
    HONE_RETURN_IF_ERROR(ChooseNearestRecord(options, connection, request));
  }
  HONE_ASSIGN_OR_RETURN(const EndedJob ended, RunJob(connection, request));
  if (ended.job.progress().empty() || !ended.job.progress(0).has_job_best()) {
    return StatusOf(ended.job);
  }
  const v1::Record& record = ended.job.progress(0).job_best();
  options.json ? PrintJson(record) : PrintRecord(record);
  if (record.outcome() == v1::OUTCOME_OK) return absl::OkStatus();
  return absl::FailedPreconditionError(OutcomeText(record.outcome()) + ": " + record.message());
}

absl::Status WatchCommand(const Options& options) {
  HONE_ASSIGN_OR_RETURN(Connection connection, Connection::Open(options));
  HONE_ASSIGN_OR_RETURN(const v1::Job job, Follow(connection, options.job));
  PrintJob(options, job);
  return StatusOf(job);
}

absl::Status CancelCommand(const Options& options) {
  HONE_ASSIGN_OR_RETURN(Connection connection, Connection::Open(options));
  HONE_ASSIGN_OR_RETURN(const v1::Job job, connection.CancelJob(options.job));
  if (options.json) {
    PrintJson(job);
  } else {
    Print(absl::StrCat("job ", job.id(), ": ", StateText(job.state()), " after ",
                       CountText(job.trials_done(), "trial")));
  }
  return absl::OkStatus();
}

absl::Status JobsCommand(const Options& options) {
  HONE_ASSIGN_OR_RETURN(Connection connection, Connection::Open(options));
  if (options.json) return connection.ListJobs(PrintJson);
  Table table = {{"JOB", "KIND", "STATE", "TRIALS", "OWNER", "CREATED", "WORKLOAD", "NOTE"}};
  HONE_RETURN_IF_ERROR(connection.ListJobs([&](const v1::Job& job) {
    std::string note = job.error().message().substr(0, job.error().message().find('\n'));
    for (const v1::Totals& totals : job.totals()) {
      if (!totals.waiting_for().empty()) note = "waiting for " + totals.waiting_for();
    }
    table.push_back({job.id(), job.kind() == v1::JOB_KIND_MEASURE ? "measure" : "tune",
                     StateText(job.state()), absl::StrCat(job.trials_done()), job.owner(),
                     TimeText(FromTimestamp(job.create_time())), job.workload(), note});
  }));
  PrintList(table, "no jobs");
  return absl::OkStatus();
}

}  // namespace hone
