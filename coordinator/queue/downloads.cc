#include "coordinator/queue/downloads.h"

#include <limits>

#include "absl/strings/str_cat.h"
#include "common/base/status.h"
#include "common/rpc/messages.h"
#include "coordinator/queue/choice.h"
#include "coordinator/queue/pipeline.h"
#include "coordinator/queue/subject.h"

namespace hone {
namespace {

constexpr size_t kChunkBytes = 1 << 20;

absl::Status Unusable(const char* what, v1::Outcome outcome, const std::string& message) {
  return absl::FailedPreconditionError(
      absl::StrCat("the kernel ", what, " (", OutcomeText(outcome), "): ", message));
}

// One request's way from a choice of kernel to the files that it asked for.
class Download {
 public:
  Download(const Environment& env, const Caller<v1::Download>& caller)
      : env_(env), caller_(caller), queue_(env.dispatcher, std::numeric_limits<int>::max()) {}

  absl::Status Choose(const v1::KernelRequest& request) {
    const v1::ScheduleChoice& choice = request.schedule();
    HONE_ASSIGN_OR_RETURN(subject_, Subject::Create(request.workload()));
    HONE_ASSIGN_OR_RETURN(const std::string text,
                          TargetOfChoice(env_, subject_, choice, request.target()));
    HONE_ASSIGN_OR_RETURN(target_,
                          LookUpTarget(env_, subject_.key, text, request.target_options()));
    std::optional<StoredRecord> best;
    if (choice.from_case() == v1::ScheduleChoice::FROM_NOT_SET) {
      HONE_ASSIGN_OR_RETURN(best, FindBest(request));
    }
    HONE_ASSIGN_OR_RETURN(chosen_, ChooseSchedule(env_, subject_, target_, choice, best));
    queue_.SetTarget(target_);
    origin_.set_target(TargetText(target_));
    *origin_.mutable_signature() = SignatureOf(subject_.workload, target_.device != Device::kCpu);
    origin_.set_is_default(chosen_.is_default);
    HONE_ASSIGN_OR_RETURN(*origin_.mutable_schedule(),
                          subject_.InOwnNames(chosen_.schedule, target_));
    if (chosen_.record) {
      HONE_ASSIGN_OR_RETURN(*origin_.mutable_record(), subject_.Present(chosen_.record->record));
    }
    return absl::OkStatus();
  }

  const std::string& schedule() const { return origin_.schedule(); }

  // The stored kernel, else a new one.
  absl::StatusOr<v1::Kernel> Kernel() {
    std::shared_ptr<const v1::Kernel> kernel;
    if (origin_.has_record()) {
      const v1::Record& record = origin_.record();
      if (record.outcome() != v1::OUTCOME_OK) {
        return Unusable("of this record failed", record.outcome(), record.message());
      }
      HONE_ASSIGN_OR_RETURN(kernel, env_.store.FindKernel(record.id()));
      origin_.set_checked(kernel != nullptr);
    }
    if (kernel == nullptr) {
      HONE_ASSIGN_OR_RETURN(kernel, Compile());
      if (chosen_.record) HONE_RETURN_IF_ERROR(Check(*chosen_.record, kernel));
    }
    *origin_.mutable_kernel() = *kernel;
    origin_.mutable_kernel()->clear_object();
    origin_.mutable_kernel()->clear_shared_object();
    return *kernel;
  }

  // Has a builder do `lease`, and returns the report with its result.
  absl::StatusOr<v1::Report> Ask(v1::Lease lease) {
    *lease.mutable_workload() = subject_.spec;
    int64_t id = queue_.Submit(lease);
    for (int attempts = 0;;) {
      HONE_RETURN_IF_ERROR(KeepWaiting());
      for (LeaseEvent& event : queue_.Wait(Caller<v1::Download>::kPatience)) {
        if (event.lease_id != id) continue;
        v1::Report& report = event.report;
        if (report.has_compile_failure()) {
          const v1::CompileFailure& failure = report.compile_failure();
          return Unusable("could not be built", failure.outcome(), failure.message());
        }
        if (report.result_case() != v1::Report::RESULT_NOT_SET) return std::move(report);
        if (!report.finished()) continue;
        absl::Status error = FromError(report.error());
        if (absl::IsInvalidArgument(error)) return error;
        if (!event.excused && ++attempts == kMaxAttempts) {
          return Unusable("could not be built", v1::OUTCOME_WORKER_LOST, report.error().message());
        }
        id = queue_.Submit(lease);
      }
    }
  }

  void SendOrigin() const {
    v1::Download message;
    *message.mutable_origin() = origin_;
    caller_.send(message);
  }

  void SendFile(const std::string& name, const std::string& data) const {
    v1::Download message;
    message.mutable_chunk()->set_name(name);
    for (size_t start = 0; start == 0 || start < data.size(); start += kChunkBytes) {
      message.mutable_chunk()->set_data(data.substr(start, kChunkBytes));
      caller_.send(message);
    }
  }

 private:
  // Moves the target to the best's, which is another one under `nearest`.
  absl::StatusOr<std::optional<StoredRecord>> FindBest(const v1::KernelRequest& request) {
    std::vector<std::string> warnings;
    absl::StatusOr<StoredRecord> best =
        LookUpBest(env_, subject_.key, target_, request.nearest(), warnings);
    origin_.mutable_warnings()->Add(warnings.begin(), warnings.end());
    if (absl::IsNotFound(best.status()) && !request.strict()) {
      origin_.add_warnings(
          absl::StrCat("using the default schedule, as there is ", best.status().message()));
      return std::nullopt;
    }
    HONE_RETURN_IF_ERROR(best.status());
    HONE_ASSIGN_OR_RETURN(target_, ParseTarget(best->record.target()));
    return *std::move(best);
  }

  absl::Status KeepWaiting() {
    if (caller_.gone()) return absl::CancelledError("the caller has gone");
    if (env_.dispatcher.stopped()) return absl::UnavailableError("the coordinator is stopping");
    const std::string missing = queue_.MissingBuilder();
    if (missing != std::exchange(missing_, missing) && !missing.empty()) {
      v1::Download message;
      message.set_waiting_for(missing);
      caller_.send(message);
    }
    return absl::OkStatus();
  }

  absl::StatusOr<std::shared_ptr<const v1::Kernel>> Compile() {
    v1::Lease lease;
    lease.mutable_compile()->set_schedule(schedule());
    HONE_ASSIGN_OR_RETURN(v1::Report report, Ask(std::move(lease)));
    return std::make_shared<const v1::Kernel>(std::move(*report.mutable_kernel()));
  }

  // Has a runner check a record's rebuilt kernel, if one fits, and stores what it finds.
  absl::Status Check(const StoredRecord& stored, const std::shared_ptr<const v1::Kernel>& kernel) {
    Trial trial{.stored = stored, .kernel = kernel, .keep_kernel = true};
    const absl::StatusOr<v1::Record> result = RunCheck(trial);
    if (absl::IsInvalidArgument(result.status()) || absl::IsNotFound(result.status())) {
      origin_.add_warnings(
          absl::StrCat("the kernel of record ", stored.record.id(),
                       " was built anew and is unchecked: ", result.status().message()));
      return absl::OkStatus();
    }
    HONE_RETURN_IF_ERROR(result.status());
    trial.stored.record.set_outcome(result->outcome());
    trial.stored.record.set_message(result->message());
    HONE_RETURN_IF_ERROR(env_.store.AddCheck(trial));
    origin_.set_checked(result->outcome() == v1::OUTCOME_OK);
    if (origin_.checked()) return absl::OkStatus();
    return Unusable("was built anew and failed its check", result->outcome(), result->message());
  }

  // NotFound if no runner fits.
  absl::StatusOr<v1::Record> RunCheck(const Trial& trial) {
    if (queue_.staff().runners > 0) {
      HONE_ASSIGN_OR_RETURN(std::string baseline, PlanDefault(env_, subject_, target_));
      Pipeline pipeline(queue_, subject_, target_, {.baseline = std::move(baseline)});
      pipeline.Add({.trial = trial, .purpose = v1::PURPOSE_CHECK});
      while (queue_.staff().runners > 0) {
        HONE_RETURN_IF_ERROR(KeepWaiting());
        HONE_ASSIGN_OR_RETURN(const std::vector<Candidate> results,
                              pipeline.Advance(Caller<v1::Download>::kPatience));
        if (!results.empty()) return results[0].record();
      }
    }
    return absl::NotFoundError("no runner fits its target");
  }

  const Environment& env_;
  const Caller<v1::Download>& caller_;
  WorkQueue queue_;
  Subject subject_;
  Target target_;
  Chosen chosen_;
  v1::Origin origin_;
  std::string missing_;
};

}  // namespace

absl::Status BuildLibrary(const Environment& env, const v1::BuildLibraryRequest& request,
                          const Caller<v1::Download>& caller) {
  Download download(env, caller);
  HONE_RETURN_IF_ERROR(download.Choose(request.kernel()));
  v1::Lease lease;
  v1::LibraryWork& work = *lease.mutable_library();
  work.set_name(request.name());
  v1::Program::Task& task = *work.mutable_program()->add_tasks();
  task.set_schedule(download.schedule());
  HONE_ASSIGN_OR_RETURN(*task.mutable_kernel(), download.Kernel());
  HONE_ASSIGN_OR_RETURN(const v1::Report report, download.Ask(std::move(lease)));
  download.SendOrigin();
  for (const v1::File& file : report.library().files()) download.SendFile(file.name(), file.data());
  return absl::OkStatus();
}

absl::Status FetchKernel(const Environment& env, const v1::KernelRequest& request,
                         const Caller<v1::Download>& caller) {
  Download download(env, caller);
  HONE_RETURN_IF_ERROR(download.Choose(request));
  HONE_ASSIGN_OR_RETURN(const v1::Kernel kernel, download.Kernel());
  download.SendOrigin();
  download.SendFile(absl::StrCat(kernel.symbol(), ".o"), kernel.object());
  return absl::OkStatus();
}

absl::Status Show(const Environment& env, const v1::ShowRequest& request,
                  const Caller<v1::Download>& caller) {
  if (request.form() == v1::KERNEL_FORM_UNSPECIFIED || !v1::KernelForm_IsValid(request.form())) {
    return absl::InvalidArgumentError("no known form of a kernel was asked for");
  }
  Download download(env, caller);
  HONE_RETURN_IF_ERROR(download.Choose(request.kernel()));
  std::string text = download.schedule();
  if (request.form() != v1::KERNEL_FORM_SCHEDULE) {
    v1::Lease lease;
    lease.mutable_show()->set_schedule(download.schedule());
    lease.mutable_show()->set_form(request.form());
    HONE_ASSIGN_OR_RETURN(const v1::Report report, download.Ask(std::move(lease)));
    text = report.text();
  }
  download.SendOrigin();
  download.SendFile("kernel.txt", text);
  return absl::OkStatus();
}

}  // namespace hone
