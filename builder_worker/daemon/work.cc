#include "builder_worker/daemon/work.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <list>
#include <map>
#include <utility>

#include "absl/strings/str_cat.h"
#include "builder_worker/compile.h"
#include "builder_worker/daemon/programs.h"
#include "builder_worker/link/link.h"
#include "builder_worker/user/compile_user.h"
#include "common/base/check.h"
#include "common/base/status.h"
#include "common/host/core_lock.h"
#include "common/rpc/logging.h"
#include "common/rpc/messages.h"
#include "common/schedule/template.h"
#include "google/protobuf/util/message_differencer.h"
#include "llvm/Config/llvm-config.h"

namespace hone {

extern const char kCompilerSourceHash[];  // source_hash.cmake writes this.

namespace {

// Keeps the last few workloads parsed, since a job sends the same one thousands of times.
class WorkloadCache {
 public:
  // The result is valid until the next call.
  absl::StatusOr<const Workload*> Get(const v1::WorkloadSpec& spec) {
    const auto matches = [&](const Entry& entry) {
      return entry.first.source() == spec.source() &&
             google::protobuf::util::MessageDifferencer::Equals(entry.first, spec);
    };
    if (const auto found = std::ranges::find_if(entries_, matches); found != entries_.end()) {
      entries_.splice(entries_.begin(), entries_, found);
    } else {
      HONE_ASSIGN_OR_RETURN(Workload workload, ResolveWorkload(spec));
      entries_.emplace_front(spec, std::move(workload));
      if (entries_.size() > kCapacity) entries_.pop_back();
    }
    return &entries_.front().second;
  }

 private:
  using Entry = std::pair<v1::WorkloadSpec, Workload>;
  static constexpr size_t kCapacity = 64;

  std::list<Entry> entries_;  // The latest comes first.
};

absl::StatusOr<Schedule> ReadSchedule(const std::string& text, const Workload& workload,
                                      const Target& target) {
  HONE_ASSIGN_OR_RETURN(const Template fixed, Template::Parse(text, workload, target));
  return fixed.Instantiate(fixed.InitialValues());
}

absl::Status Compile(const v1::CompileWork& work, const Workload& workload, const Target& target,
                     v1::Kernel& kernel) {
  HONE_ASSIGN_OR_RETURN(const Schedule schedule, ReadSchedule(work.schedule(), workload, target));
  HONE_ASSIGN_OR_RETURN(KernelObject object, CompileKernel(workload, schedule, target));
  if (target.device == Device::kCpu) {
    const std::string_view objects[] = {object.code};
    HONE_ASSIGN_OR_RETURN(*kernel.mutable_shared_object(), LinkSharedObject(objects));
  }
  kernel.set_symbol(std::move(object.symbol));
  kernel.set_object(std::move(object.code));
  kernel.set_constant_bytes(object.constant_bytes);
  kernel.set_scratch_bytes(object.scratch_bytes);
  kernel.set_compiler(CompilerName());
  if (LevelOf(schedule.rewrites) == Math::kIeee) return absl::OkStatus();
  for (const RewriteStep& step : schedule.rewrites) {
    v1::Kernel::Rewrite& rewrite = *kernel.add_rewrites();
    rewrite.set_name(step.name);
    rewrite.set_stage(step.stage);
    rewrite.mutable_numbers()->Add(step.numbers.begin(), step.numbers.end());
  }
  return absl::OkStatus();
}

absl::StatusOr<KernelForm> FormOf(v1::KernelForm form) {
  switch (form) {
    case v1::KERNEL_FORM_LOOPS:
      return KernelForm::kLoops;
    case v1::KERNEL_FORM_LLVM:
      return KernelForm::kLlvm;
    case v1::KERNEL_FORM_ASM:
      return KernelForm::kAssembly;
    case v1::KERNEL_FORM_CUDA:
      return KernelForm::kCuda;
    default:
      return absl::InvalidArgumentError(absl::StrCat("a builder cannot show kernel form ", form));
  }
}

absl::Status Show(const v1::ShowWork& work, const Workload& workload, const Target& target,
                  std::string& text) {
  HONE_ASSIGN_OR_RETURN(const KernelForm form, FormOf(work.form()));
  HONE_ASSIGN_OR_RETURN(const Schedule schedule, ReadSchedule(work.schedule(), workload, target));
  HONE_ASSIGN_OR_RETURN(text, ShowKernel(workload, schedule, target, form));
  return absl::OkStatus();
}

absl::Status DoForUser(const v1::Lease& lease, const Workload& workload, const Target& target,
                       UserCompiler& compiler, v1::Report& report) {
  const std::string& schedule =
      lease.has_show() ? lease.show().schedule() : lease.compile().schedule();
  HONE_ASSIGN_OR_RETURN(const Template fixed, Template::Parse(schedule, workload, target));
  if (lease.has_show()) {
    HONE_ASSIGN_OR_RETURN(*report.mutable_text(),
                          compiler.Show(workload, fixed, target, lease.show().form()));
  } else {
    HONE_ASSIGN_OR_RETURN(*report.mutable_kernel(), compiler.Compile(workload, fixed, target));
  }
  return absl::OkStatus();
}

absl::Status Do(const v1::Lease& lease, WorkloadCache& workloads, UserCompiler& user_compiler,
                v1::Report& report) {
  HONE_ASSIGN_OR_RETURN(const Workload* workload, workloads.Get(lease.workload()));
  HONE_ASSIGN_OR_RETURN(const Target target, ParseTarget(lease.target()));
  if (workload->user_kernel && (lease.has_compile() || lease.has_show())) {
    return DoForUser(lease, *workload, target, user_compiler, report);
  }
  switch (lease.work_case()) {
    case v1::Lease::kCompile:
      return Compile(lease.compile(), *workload, target, *report.mutable_kernel());
    case v1::Lease::kShow:
      return Show(lease.show(), *workload, target, *report.mutable_text());
    case v1::Lease::kLibrary: {
      HONE_ASSIGN_OR_RETURN(*report.mutable_library(), PackageProgram(lease, *workload));
      return absl::OkStatus();
    }
    case v1::Lease::kJoin: {
      HONE_ASSIGN_OR_RETURN(*report.mutable_kernel(), JoinProgram(lease, *workload));
      report.mutable_kernel()->set_compiler(CompilerName());
      return absl::OkStatus();
    }
    default:
      return absl::UnimplementedError("a builder does not do this kind of work");
  }
}

// Returns whether a failure is to be stored as the build's result. Any other failure is passed to
// the user, or the build is tried again.
bool IsBuildsOwn(const absl::Status& failure, const v1::Lease& lease) {
  if (absl::IsUnavailable(failure) || absl::IsFailedPrecondition(failure)) return false;
  return lease.has_compile() || absl::IsDeadlineExceeded(failure) ||
         absl::IsResourceExhausted(failure);
}

v1::Outcome OutcomeOf(const absl::Status& failure) {
  if (absl::IsDeadlineExceeded(failure)) return v1::OUTCOME_COMPILE_TIMEOUT;
  if (absl::IsAborted(failure) || absl::IsResourceExhausted(failure)) {
    return v1::OUTCOME_COMPILE_CRASH;
  }
  return v1::OUTCOME_COMPILE_ERROR;
}

absl::StatusOr<v1::Report> AskChild(const v1::Lease& lease, Supervisor& supervisor,
                                    const Reporter& reporter) {
  const CoreLock turn = CoreLock::ForWork();
  if (reporter.Cancelled()) return absl::CancelledError();
  const double seconds = lease.options().compile_timeout_seconds();
  const absl::Duration time_limit = seconds > 0 ? absl::Seconds(seconds) : absl::InfiniteDuration();
  const auto cancelled = [&] { return reporter.Cancelled(); };
  HONE_ASSIGN_OR_RETURN(const std::string answer,
                        supervisor.Ask(lease.SerializeAsString(), cancelled, time_limit));
  v1::Report report;
  if (!report.ParseFromString(answer))
    return absl::AbortedError("the compiler's answer is garbled");
  if (report.has_error()) return FromError(report.error());
  return report;
}

}  // namespace

std::string CompilerName() {
  return absl::StrCat("hone ", std::string(HoneVersion()), " (", kCompilerSourceHash, "), LLVM ",
                      LLVM_VERSION_STRING);
}

absl::Status Delegate(const v1::Lease& lease, Supervisor& supervisor, Reporter& reporter) {
  absl::StatusOr<v1::Report> report = AskChild(lease, supervisor, reporter);
  absl::Status status = report.status();
  if (absl::IsCancelled(status)) return absl::OkStatus();
  if (!status.ok()) {
    if (!absl::IsInvalidArgument(status)) {
      Log(Severity::kWarning, "build failed", {{"lease", lease.id()}, {"why", status.message()}});
    }
    if (!IsBuildsOwn(status, lease)) return status;
    v1::CompileFailure& failure = *report.emplace().mutable_compile_failure();
    failure.set_outcome(OutcomeOf(status));
    failure.set_message(std::string(status.message()));
  }
  reporter.Send(*std::move(report));
  return absl::OkStatus();
}

void ServeParent(const CompilerLimits& limits) {
  // A terminal or a service manager signals the whole group. The parent decides what then ends.
  std::signal(SIGINT, SIG_IGN);
  std::signal(SIGTERM, SIG_IGN);
  Channel parent = ChannelToParent();
  // A user's source could otherwise include whatever the builder's standard input holds.
  dup2(Descriptor(open("/dev/null", O_RDONLY | O_CLOEXEC)).get(), STDIN_FILENO);
  WorkloadCache workloads;
  UserCompiler user_compiler(limits);
  for (auto request = parent.Receive(); request.ok(); request = parent.Receive()) {
    v1::Lease lease;
    HONE_CHECK(lease.ParseFromString(*request));
    v1::Report report;
    if (const absl::Status status = Do(lease, workloads, user_compiler, report); !status.ok()) {
      *report.mutable_error() = ToError(status);
    }
    if (!parent.Send(report.SerializeAsString()).ok()) return;
  }
}

}  // namespace hone
