// The commands that fetch kernels.

#include <google/protobuf/struct.pb.h>

#include <algorithm>
#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "client/cli/commands.h"
#include "client/cli/connection.h"
#include "client/cli/json.h"
#include "client/cli/library_call.h"
#include "client/cli/requests.h"
#include "client/cli/results.h"
#include "client/cli/tasks.h"
#include "client/cli/text.h"
#include "common/base/check.h"
#include "common/base/status.h"
#include "common/files/files.h"
#include "common/kernel/write.h"
#include "common/rpc/messages.h"
#include "common/workload/decided_sizes.h"

namespace hone {
namespace {

// A model's many tasks get one warning for all that have the default schedule.
void WarnOf(const Options& options, const std::vector<v1::Origin>& origins) {
  std::vector<const v1::Origin*> untuned;
  for (const v1::Origin& origin : origins) {
    if (origin.has_task() && origin.is_default() && !origin.warnings().empty()) {
      untuned.push_back(&origin);
    } else {
      std::ranges::for_each(origin.warnings(), Warn);
    }
  }
  if (untuned.empty()) return;
  Warn(absl::StrFormat("for %d of %s, %s\nTo tune them: %s", untuned.size(),
                       CountText(std::ssize(origins), "task"), untuned[0]->warnings(0),
                       CommandLine("tune", options)));
}

absl::StatusOr<v1::BuildLibraryRequest> LibraryRequest(const Options& options,
                                                       const LoadedWorkload& loaded,
                                                       const std::string& name) {
  v1::BuildLibraryRequest request;
  v1::KernelRequest& kernel = *request.mutable_kernel();
  HONE_RETURN_IF_ERROR(SetWorkloadAndChoices(options, loaded, kernel));
  kernel.set_target(options.target());
  kernel.set_nearest(options.nearest);
  kernel.set_strict(options.strict);
  request.set_name(name);
  return request;
}

// Returns the request for the same workload and machine under `ieee`. A schedule that the user
// chose is left out, since it may need a looser level.
v1::BuildLibraryRequest IeeeRequest(v1::BuildLibraryRequest request, const Downloaded& library) {
  v1::KernelRequest& kernel = *request.mutable_kernel();
  if (kernel.schedule().has_record_id()) kernel.set_target(library.origins[0].target());
  kernel.mutable_target_options()->set_math(v1::MATH_IEEE);
  kernel.clear_schedule();
  kernel.mutable_model_options()->clear_schedules();
  kernel.set_strict(false);
  return request;
}

absl::StatusOr<Connection> OpenForLibraries(const Options& options) {
  // The coordinator has the kernel checked only if a runner has joined by the time that it is
  // asked.
  HONE_ASSIGN_OR_RETURN(
      Connection connection,
      Connection::Open(options, {WorkerProgram::kBuilder, WorkerProgram::kRunnerIfAny}));
  HONE_RETURN_IF_ERROR(connection.AwaitPrivateWorkers());
  return connection;
}

// Returns the library that `request` asks for, and after it with --compare the one under `ieee`.
absl::StatusOr<std::vector<Downloaded>> FetchLibraries(const Options& options,
                                                       const v1::BuildLibraryRequest& request) {
  HONE_ASSIGN_OR_RETURN(Connection connection, OpenForLibraries(options));
  std::vector<Downloaded> libraries(options.compare ? 2 : 1);
  HONE_ASSIGN_OR_RETURN(libraries[0], connection.BuildLibrary(request));
  WarnOf(options, libraries[0].origins);
  if (options.compare) {
    HONE_ASSIGN_OR_RETURN(libraries[1],
                          connection.BuildLibrary(IeeeRequest(request, libraries[0])));
  }
  return libraries;
}

absl::StatusOr<std::string_view> FileOf(const Downloaded& download, const std::string& name) {
  const auto file = download.files.find(name);
  if (file == download.files.end()) return absl::InternalError("the coordinator sent no " + name);
  return file->second;
}

std::string KernelText(const v1::Origin& origin) {
  const std::string& file = origin.task().schedule().file_name();
  std::string text = origin.is_default() ? "the default schedule"
                     : file.empty()      ? "the given schedule"
                                         : "schedule " + file;
  if (origin.has_record()) {
    text = absl::StrCat(file.empty() ? "" : text + ", ", "record ", origin.record().id());
  }
  return origin.checked() ? text : text + " (unchecked)";
}

void PrintOrigins(const Options& options, const std::vector<v1::Origin>& origins,
                  const std::vector<std::string>& written) {
  if (options.json) {
    std::ranges::for_each(origins, PrintJson);
    return;
  }
  Table facts;
  std::map<std::string, std::vector<TaskResult>> tasks;  // By target.
  for (const v1::Origin& origin : origins) {
    if (origin.has_task()) {
      TaskResult& result = tasks[origin.target()].emplace_back(
          TaskResult{.task = origin.task(), .note = KernelText(origin)});
      if (origin.has_record()) result.record = origin.record();
    } else {
      const std::string speed = origin.has_record() ? ": " + SpeedText(origin.record()) : "";
      facts = {{"kernel", KernelText(origin) + speed},
               {"target", ShortTargetText(origin.target())}};
    }
  }
  for (const auto& [target, results] : tasks) {
    Print("target  " + ShortTargetText(target));
    PrintTaskResults(results, "KERNEL");
    Print("");
  }
  facts.push_back({"wrote", absl::StrJoin(written, ", ")});
  Print(TableText(facts));
}

std::vector<std::string_view> WeightsOf(const LoadedWorkload& loaded) {
  if (!loaded.model) return {};
  std::vector<std::string_view> weights;
  for (const ModelConstant& constant : loaded.model->constants) weights.push_back(constant.bytes);
  return weights;
}

absl::StatusOr<PendingFile> WeightsFileOf(const LoadedWorkload& loaded, const std::string& path) {
  const std::vector<std::string_view> weights = WeightsOf(loaded);
  HONE_ASSIGN_OR_RETURN(PendingFile file, PendingFile::Create(path, WeightsFileBytes(weights)));
  WriteWeightsFile(WorkloadKey(loaded.workload), weights, file.data());
  return file;
}

// A model's inputs and outputs go by the names and the types that it gives them.
Workload AsUsersNameIt(const LoadedWorkload& loaded) {
  Workload workload = loaded.workload;
  if (!loaded.model) return workload;
  for (size_t i = 0; i < workload.sizes.size(); ++i)
    workload.sizes[i].name = loaded.model->size_names[i];
  for (const auto* arguments : {&loaded.model->inputs, &loaded.model->outputs}) {
    for (const ModelArgument& argument : *arguments) {
      Tensor& tensor = workload.tensors[argument.tensor];
      tensor.name = argument.name;
      if (argument.boolean) tensor.type = Type::kBool;
    }
  }
  return workload;
}

void PrintLayerTimes(const Options& options, const std::vector<LayerTime>& times) {
  double total = 0;
  for (const LayerTime& layer : times) total += layer.seconds;
  Table table = {{"TIME", "SHARE", "LAYERS"}};
  for (const auto& [name, seconds] : times) {
    table.push_back({SecondsText(seconds), absl::StrFormat("%.1f%%", 100 * seconds / total), name});
    if (!options.json) continue;
    google::protobuf::Struct line;
    (*line.mutable_fields())["layer"].set_string_value(name);
    (*line.mutable_fields())["seconds"].set_number_value(seconds);
    PrintJson(line);
  }
  table.push_back({SecondsText(total), "100%", "(all)"});
  if (!options.json) Print("\n" + TableText(table));
}

}  // namespace

absl::Status BuildCommand(const Options& options) {
  HONE_ASSIGN_OR_RETURN(const LoadedWorkload loaded, LoadWorkload(options));
  const std::string name = LibraryName(options);
  HONE_ASSIGN_OR_RETURN(auto request, LibraryRequest(options, loaded, name));
  HONE_ASSIGN_OR_RETURN(*request.mutable_kernel()->mutable_inputs(), LoadInputs(options, loaded));
  HONE_ASSIGN_OR_RETURN(const auto libraries, FetchLibraries(options, request));
  const Downloaded& library = libraries[0];

  std::error_code error;
  std::filesystem::create_directories(options.folder, error);
  if (error) {
    return absl::InvalidArgumentError(
        absl::StrFormat("cannot make the folder '%s': %s", options.folder, error.message()));
  }
  // All are written before any replaces an older one.
  std::vector<std::string> paths;
  std::vector<PendingFile> files;
  for (const std::string& file_name : {"lib" + name + ".so", "lib" + name + ".a", name + ".h"}) {
    HONE_ASSIGN_OR_RETURN(const std::string_view bytes, FileOf(library, file_name));
    paths.push_back(std::filesystem::path(options.folder) / file_name);
    HONE_ASSIGN_OR_RETURN(PendingFile file, PendingFile::Create(paths.back(), bytes.size()));
    std::ranges::copy(bytes, file.data());
    files.push_back(std::move(file));
  }
  if (loaded.model) {
    paths.push_back(std::filesystem::path(options.folder) / (name + ".weights"));
    HONE_ASSIGN_OR_RETURN(PendingFile file, WeightsFileOf(loaded, paths.back()));
    files.push_back(std::move(file));
  }
  HONE_RETURN_IF_ERROR(PendingFile::CommitAll(files));
  PrintOrigins(options, library.origins, paths);
  if (!library.hint.empty()) PrintHint(library.hint, options.json);
  return absl::OkStatus();
}

absl::Status RunCommand(const Options& options) {
  const std::string name = "workload";
  HONE_ASSIGN_OR_RETURN(const LoadedWorkload loaded, LoadWorkload(options));
  HONE_ASSIGN_OR_RETURN(auto request, LibraryRequest(options, loaded, name));
  request.set_no_hint(true);
  const Workload workload = AsUsersNameIt(loaded);
  const auto prepare = [&](SizePoint point) {
    return LibraryCall::Prepare(workload, options.inputs, options.outputs, WeightsOf(loaded),
                                std::move(point));
  };
  // A wrong file is refused before anything is built, unless it takes the library to find its
  // shape.
  std::optional<LibraryCall> prepared;
  if (GivenSizes(workload.sizes).empty()) {
    HONE_ASSIGN_OR_RETURN(prepared, prepare({}));
  }
  HONE_RETURN_IF_ERROR(LocalGpuFor(options).status());
  // A user's kernel may not work on drawn data. Its real data goes no further than this machine.
  if (loaded.workload.user_kernel && options.server.empty()) {
    *request.mutable_kernel()->mutable_inputs() = LoadInputs(options, loaded).value_or(InputMap());
  }
  HONE_ASSIGN_OR_RETURN(const auto libraries, FetchLibraries(options, request));
  const Downloaded& library = libraries[0];
  HONE_ASSIGN_OR_RETURN(const std::string_view shared_object,
                        FileOf(library, "lib" + name + ".so"));
  if (!prepared) {
    HONE_ASSIGN_OR_RETURN(SizePoint point, LibraryCall::FindSizes(shared_object, name, workload,
                                                                  options.inputs, options.at));
    HONE_ASSIGN_OR_RETURN(prepared, prepare(std::move(point)));
  }
  LibraryCall& call = *prepared;
  std::vector<LayerTime> times;
  HONE_RETURN_IF_ERROR(call.Run(shared_object, name, options.time_layers ? &times : nullptr));
  std::vector<std::string> paths;
  for (const auto& [tensor, path] : options.outputs) paths.push_back(path);
  PrintOrigins(options, library.origins, paths);
  if (options.time_layers) PrintLayerTimes(options, times);
  if (!options.compare) return absl::OkStatus();
  HONE_ASSIGN_OR_RETURN(const std::string_view ieee, FileOf(libraries[1], "lib" + name + ".so"));
  HONE_ASSIGN_OR_RETURN(const std::vector<Difference> differences, call.CompareWith(ieee, name));
  PrintDifferences(differences, options.json);
  return absl::OkStatus();
}

absl::Status ResolveCommand(const Options& options) {
  const bool builds = !options.file.empty();
  const Unsupported unsupported = builds         ? Unsupported::kRefuse
                                  : options.json ? Unsupported::kAllow
                                                 : Unsupported::kWarn;
  HONE_ASSIGN_OR_RETURN(const LoadedWorkload loaded, LoadWorkload(options, unsupported));
  google::protobuf::Struct facts;
  auto& files = *(*facts.mutable_fields())["external_files"].mutable_list_value();
  auto& nodes = *(*facts.mutable_fields())["unsupported"].mutable_struct_value()->mutable_fields();
  if (loaded.model) {
    for (const std::string& location : loaded.model->external_files)
      files.add_values()->set_string_value(ValidUtf8(location));
    for (const auto& [name, op_type, reason] : loaded.model->unsupported)
      nodes[name].set_string_value(ValidUtf8(absl::StrCat(op_type, ": ", reason)));
  }
  if (builds && loaded.model) {
    HONE_ASSIGN_OR_RETURN(const PendingFile file, WeightsFileOf(loaded, options.file));
    HONE_RETURN_IF_ERROR(file.Commit());
  }
  PrintJson(loaded.spec);
  PrintJson(facts);
  return absl::OkStatus();
}

absl::Status ShowCommand(const Options& options) {
  v1::KernelForm form = v1::KERNEL_FORM_UNSPECIFIED;
  HONE_CHECK(v1::KernelForm_Parse("KERNEL_FORM_" + absl::AsciiStrToUpper(options.form), &form));
  HONE_ASSIGN_OR_RETURN(Tasks tasks, form == v1::KERNEL_FORM_SCHEDULE
                                         ? Tasks::Open(options)
                                         : Tasks::Open(options, {WorkerProgram::kBuilder}));
  for (const v1::Task& task : tasks.all) {
    v1::ShowRequest request;
    request.set_form(form);
    v1::KernelRequest& kernel = *request.mutable_kernel();
    tasks.Address(task, kernel);
    *kernel.mutable_schedule() = task.schedule();
    kernel.set_nearest(options.nearest);
    kernel.set_strict(options.strict);
    HONE_ASSIGN_OR_RETURN(const Downloaded shown, tasks.connection.Show(request));
    PrintTaskHeading(tasks, task);
    WarnOf(options, shown.origins);
    for (const auto& [name, text] : shown.files) Print(text);
  }
  return absl::OkStatus();
}

}  // namespace hone
