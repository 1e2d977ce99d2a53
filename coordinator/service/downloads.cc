#include "coordinator/service/downloads.h"

#include <limits>

#include "absl/strings/str_cat.h"
#include "common/base/interruption.h"
#include "common/base/status.h"
#include "coordinator/library/assembly.h"
#include "coordinator/library/basis.h"
#include "coordinator/library/math_hint.h"
#include "coordinator/request/send_file.h"

namespace hone {
namespace {

Assembly NewAssembly(const Downloads& downloads, const Downloads::Client& client,
                     Selection& selection) {
  // The server interrupts a call's work when its client goes, or the coordinator stops.
  auto keep_waiting = [&client, told = std::string()](const std::string& missing) mutable {
    if (missing != std::exchange(told, missing) && !missing.empty()) {
      v1::Download message;
      message.set_waiting_for(missing);
      client.send(message);
    }
    return CheckInterruption();
  };
  return {downloads.store, downloads.planner, downloads.dispatcher, std::numeric_limits<int>::max(),
          keep_waiting,    selection};
}

void SendOrigins(const Selection& selection, const Downloads::Client& client) {
  v1::Download message;
  for (const Selection::Choice& choice : selection.choices) {
    *message.mutable_origin() = choice.origin;
    client.send(message);
  }
}

void SendHint(const Planner& planner, const Selection& selection, const Downloads::Client& client) {
  std::vector<HintedTask> tasks;
  for (const auto& [task, resolved] : selection.graph.tasks) {
    const Selection::Choice& choice = selection.choices[tasks.size()];
    if (choice.asked_math != Math::kIeee) return;
    tasks.push_back({resolved.workload, choice.target, task.schedule(), task.weight()});
  }
  v1::Download message;
  message.set_hint(MathHint(planner, tasks));
  if (!message.hint().empty()) client.send(message);
}

// A workload may turn out to have several kernels only once it is parsed.
absl::StatusOr<Selection> SelectOneKernel(const Downloads& parts,
                                          const v1::KernelRequest& request) {
  HONE_RETURN_IF_ERROR(RefuseModel(request.workload()));
  HONE_ASSIGN_OR_RETURN(Selection selection,
                        Selection::Create(parts.store, parts.planner, parts.machines, request));
  HONE_RETURN_IF_ERROR(RefuseModel(selection.graph.spec));
  return selection;
}

}  // namespace

absl::Status Downloads::BuildLibrary(const v1::BuildLibraryRequest& request,
                                     const Client& client) const {
  HONE_ASSIGN_OR_RETURN(Selection selection,
                        Selection::Create(store, planner, machines, request.kernel()));
  Assembly assembly = NewAssembly(*this, client, selection);
  v1::Lease lease;
  lease.mutable_library()->set_name(request.name());
  HONE_ASSIGN_OR_RETURN(*lease.mutable_library()->mutable_program(), assembly.Build());
  HONE_ASSIGN_OR_RETURN(const v1::Report report, assembly.Ask(std::move(lease)));
  SendOrigins(selection, client);
  v1::Download message;
  *message.mutable_basis() = selection.basis;
  message.mutable_basis()->set_builders_digest(BuildersDigest(machines, dispatcher));
  client.send(message);
  if (!request.no_hint()) SendHint(planner, selection, client);
  for (const v1::File& file : report.library().files()) SendFile(client, file.name(), file.data());
  return absl::OkStatus();
}

absl::StatusOr<v1::CheckBasisResponse> Downloads::CheckBasis(const v1::Basis& basis) const {
  HONE_ASSIGN_OR_RETURN(const std::string records, RecordsDigest(store, machines, basis));
  v1::CheckBasisResponse response;
  response.set_holds(basis.records_digest() == records &&
                     basis.builders_digest() == BuildersDigest(machines, dispatcher));
  return response;
}

absl::Status Downloads::FetchKernel(const v1::KernelRequest& request, const Client& client) const {
  HONE_ASSIGN_OR_RETURN(Selection selection, SelectOneKernel(*this, request));
  Assembly assembly = NewAssembly(*this, client, selection);
  HONE_ASSIGN_OR_RETURN(const v1::Program program, assembly.Build());
  const v1::Kernel& kernel = program.tasks(0).kernel();
  SendOrigins(selection, client);
  SendFile(client, absl::StrCat(kernel.symbol(), ".o"), kernel.object());
  return absl::OkStatus();
}

absl::Status Downloads::Show(const v1::ShowRequest& request, const Client& client) const {
  if (request.form() == v1::KERNEL_FORM_UNSPECIFIED || !v1::KernelForm_IsValid(request.form())) {
    return absl::InvalidArgumentError("no known form of a kernel was asked for");
  }
  HONE_ASSIGN_OR_RETURN(Selection selection, SelectOneKernel(*this, request.kernel()));
  Assembly assembly = NewAssembly(*this, client, selection);
  std::string text = selection.choices[0].origin.schedule();
  if (request.form() != v1::KERNEL_FORM_SCHEDULE) {
    v1::Lease lease;
    lease.mutable_show()->set_schedule(text);
    lease.mutable_show()->set_form(request.form());
    HONE_ASSIGN_OR_RETURN(const v1::Report report, assembly.Ask(std::move(lease)));
    text = report.text();
  }
  SendOrigins(selection, client);
  SendFile(client, "kernel.txt", text);
  return absl::OkStatus();
}

}  // namespace hone
