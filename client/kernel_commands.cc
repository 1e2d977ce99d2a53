// The commands that fetch one kernel.

#include <algorithm>
#include <filesystem>
#include <string>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "client/commands.h"
#include "client/connection.h"
#include "client/files.h"
#include "client/json.h"
#include "client/library_call.h"
#include "client/requests.h"
#include "client/results.h"
#include "client/text.h"
#include "common/base/check.h"
#include "common/base/status.h"

namespace hone {
namespace {

absl::StatusOr<v1::KernelRequest> KernelRequestOf(const Options& options,
                                                  const LoadedWorkload& loaded) {
  v1::KernelRequest request;
  *request.mutable_workload() = loaded.spec;
  request.set_target(options.target());
  *request.mutable_target_options() = TargetOptionsOf(options);
  HONE_ASSIGN_OR_RETURN(*request.mutable_schedule(), LoadScheduleChoice(options));
  request.set_nearest(options.nearest);
  request.set_strict(options.strict);
  return request;
}

absl::StatusOr<Downloaded> FetchLibrary(const Options& options, const LoadedWorkload& loaded,
                                        const std::string& name) {
  v1::BuildLibraryRequest request;
  HONE_ASSIGN_OR_RETURN(*request.mutable_kernel(), KernelRequestOf(options, loaded));
  request.set_name(name);
  HONE_ASSIGN_OR_RETURN(Connection connection,
                        Connection::Open(options, {WorkerProgram::kBuilder}));
  HONE_ASSIGN_OR_RETURN(Downloaded library, connection.BuildLibrary(request));
  // The record's kernel had to be built again, as after an import. Only then is a runner needed.
  if (connection.is_private() && library.origin.has_record() && !library.origin.checked()) {
    HONE_RETURN_IF_ERROR(connection.AddPrivateWorker(WorkerProgram::kRunner));
    HONE_RETURN_IF_ERROR(connection.AwaitPrivateWorkers());
    HONE_ASSIGN_OR_RETURN(library, connection.BuildLibrary(request));
  }
  std::ranges::for_each(library.origin.warnings(), Warn);
  return library;
}

absl::StatusOr<std::string_view> FileOf(const Downloaded& download, const std::string& name) {
  const auto file = download.files.find(name);
  if (file == download.files.end()) return absl::InternalError("the coordinator sent no " + name);
  return file->second;
}

void PrintOrigin(const Options& options, const v1::Origin& origin,
                 const std::vector<std::string>& written) {
  if (options.json) {
    PrintJson(origin);
    return;
  }
  std::string kernel = origin.is_default() ? "the default schedule" : "the given schedule";
  if (origin.has_record()) {
    kernel = absl::StrCat("record ", origin.record().id(), ": ", SpeedText(origin.record()));
  }
  Print(TableText(
      {{"kernel", kernel}, {"target", origin.target()}, {"wrote", absl::StrJoin(written, ", ")}}));
}

}  // namespace

absl::Status BuildCommand(const Options& options) {
  HONE_ASSIGN_OR_RETURN(const LoadedWorkload loaded, LoadWorkload(options));
  const std::string name = LibraryName(options);
  HONE_ASSIGN_OR_RETURN(const Downloaded library, FetchLibrary(options, loaded, name));

  std::error_code error;
  std::filesystem::create_directories(options.folder, error);
  if (error) {
    return absl::InvalidArgumentError(
        absl::StrFormat("cannot make the folder '%s': %s", options.folder, error.message()));
  }
  // All three are written before any replaces an older one.
  std::vector<std::string> paths;
  std::vector<PendingFile> files;
  for (const std::string& file_name : {"lib" + name + ".so", "lib" + name + ".a", name + ".h"}) {
    HONE_ASSIGN_OR_RETURN(const std::string_view bytes, FileOf(library, file_name));
    paths.push_back(std::filesystem::path(options.folder) / file_name);
    HONE_ASSIGN_OR_RETURN(PendingFile file, PendingFile::Create(paths.back(), bytes.size()));
    std::ranges::copy(bytes, file.data());
    files.push_back(std::move(file));
  }
  for (const PendingFile& file : files) HONE_RETURN_IF_ERROR(file.Commit());
  PrintOrigin(options, library.origin, paths);
  return absl::OkStatus();
}

absl::Status RunCommand(const Options& options) {
  const std::string name = "workload";
  HONE_ASSIGN_OR_RETURN(const LoadedWorkload loaded, LoadWorkload(options));
  HONE_ASSIGN_OR_RETURN(const LibraryCall call,
                        LibraryCall::Prepare(loaded.workload, options.inputs, options.outputs));
  HONE_ASSIGN_OR_RETURN(const Downloaded library, FetchLibrary(options, loaded, name));
  HONE_ASSIGN_OR_RETURN(const std::string_view shared_object,
                        FileOf(library, "lib" + name + ".so"));
  HONE_RETURN_IF_ERROR(call.Run(shared_object, name));
  std::vector<std::string> paths;
  for (const auto& [tensor, path] : options.outputs) paths.push_back(path);
  PrintOrigin(options, library.origin, paths);
  return absl::OkStatus();
}

absl::Status ShowCommand(const Options& options) {
  v1::KernelForm form = v1::KERNEL_FORM_UNSPECIFIED;
  HONE_CHECK(v1::KernelForm_Parse("KERNEL_FORM_" + absl::AsciiStrToUpper(options.form), &form));
  v1::ShowRequest request;
  request.set_form(form);
  HONE_ASSIGN_OR_RETURN(const LoadedWorkload loaded, LoadWorkload(options));
  HONE_ASSIGN_OR_RETURN(*request.mutable_kernel(), KernelRequestOf(options, loaded));
  HONE_ASSIGN_OR_RETURN(Connection connection,
                        form == v1::KERNEL_FORM_SCHEDULE
                            ? Connection::Open(options)
                            : Connection::Open(options, {WorkerProgram::kBuilder}));
  HONE_ASSIGN_OR_RETURN(const Downloaded shown, connection.Show(request));
  std::ranges::for_each(shown.origin.warnings(), Warn);
  for (const auto& [name, text] : shown.files) Print(text);
  return absl::OkStatus();
}

}  // namespace hone
