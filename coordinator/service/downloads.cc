#include "coordinator/service/downloads.h"

#include <limits>

#include "absl/strings/str_cat.h"
#include "common/base/status.h"
#include "coordinator/library/assembly.h"
#include "coordinator/service/send_file.h"

namespace hone {
namespace {

Assembly NewAssembly(const Environment& env, const Caller<v1::Download>& caller) {
  return {env, std::numeric_limits<int>::max(),
          [&env, &caller, told = std::string()](const std::string& missing) mutable {
            if (caller.gone()) return absl::CancelledError("the caller has gone");
            if (env.dispatcher.stopped())
              return absl::UnavailableError("the coordinator is stopping");
            if (missing != std::exchange(told, missing) && !missing.empty()) {
              v1::Download message;
              message.set_waiting_for(missing);
              caller.send(message);
            }
            return absl::OkStatus();
          }};
}

void SendOrigins(const Assembly& assembly, const Caller<v1::Download>& caller) {
  v1::Download message;
  for (size_t task = 0; task < assembly.graph().tasks.size(); ++task) {
    *message.mutable_origin() = assembly.origin(task);
    caller.send(message);
  }
}

}  // namespace

absl::Status BuildLibrary(const Environment& env, const v1::BuildLibraryRequest& request,
                          const Caller<v1::Download>& caller) {
  Assembly assembly = NewAssembly(env, caller);
  HONE_RETURN_IF_ERROR(assembly.Choose(request.kernel()));
  v1::Lease lease;
  lease.mutable_library()->set_name(request.name());
  HONE_ASSIGN_OR_RETURN(*lease.mutable_library()->mutable_program(), assembly.Build());
  HONE_ASSIGN_OR_RETURN(const v1::Report report, assembly.Ask(std::move(lease)));
  SendOrigins(assembly, caller);
  for (const v1::File& file : report.library().files()) SendFile(caller, file.name(), file.data());
  return absl::OkStatus();
}

absl::Status FetchKernel(const Environment& env, const v1::KernelRequest& request,
                         const Caller<v1::Download>& caller) {
  HONE_RETURN_IF_ERROR(RefuseModel(request.workload()));
  Assembly assembly = NewAssembly(env, caller);
  HONE_RETURN_IF_ERROR(assembly.Choose(request));
  HONE_ASSIGN_OR_RETURN(const v1::Program program, assembly.Build());
  const v1::Kernel& kernel = program.tasks(0).kernel();
  SendOrigins(assembly, caller);
  SendFile(caller, absl::StrCat(kernel.symbol(), ".o"), kernel.object());
  return absl::OkStatus();
}

absl::Status Show(const Environment& env, const v1::ShowRequest& request,
                  const Caller<v1::Download>& caller) {
  if (request.form() == v1::KERNEL_FORM_UNSPECIFIED || !v1::KernelForm_IsValid(request.form())) {
    return absl::InvalidArgumentError("no known form of a kernel was asked for");
  }
  HONE_RETURN_IF_ERROR(RefuseModel(request.kernel().workload()));
  Assembly assembly = NewAssembly(env, caller);
  HONE_RETURN_IF_ERROR(assembly.Choose(request.kernel()));
  std::string text = assembly.origin(0).schedule();
  if (request.form() != v1::KERNEL_FORM_SCHEDULE) {
    v1::Lease lease;
    lease.mutable_show()->set_schedule(text);
    lease.mutable_show()->set_form(request.form());
    HONE_ASSIGN_OR_RETURN(const v1::Report report, assembly.Ask(std::move(lease)));
    text = report.text();
  }
  SendOrigins(assembly, caller);
  SendFile(caller, "kernel.txt", text);
  return absl::OkStatus();
}

}  // namespace hone
