// The commands that read and store records.

#include <algorithm>
#include <limits>
#include <string>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "client/commands.h"
#include "client/connection.h"
#include "client/files.h"
#include "client/json.h"
#include "client/requests.h"
#include "client/results.h"
#include "client/text.h"
#include "common/base/status.h"

namespace hone {
namespace {

// The coordinator names a record by its place: "record 3: ...".
std::string AtItsLine(absl::string_view refusal, const Export& file, const std::string& file_name) {
  const std::pair<absl::string_view, absl::string_view> parts =
      absl::StrSplit(absl::StripPrefix(refusal, "record "), absl::MaxSplits(": ", 1));
  size_t number = 0;
  if (!absl::SimpleAtoi(parts.first, &number) || number < 1 || number > file.lines.size()) {
    return std::string(refusal);
  }
  return absl::StrFormat("%s:%d: %s", file_name, file.lines[number - 1], parts.second);
}

absl::Status NothingImported(absl::string_view cause) {
  return absl::InvalidArgumentError(absl::StrCat(cause, "\nNothing was imported."));
}

}  // namespace

absl::Status BestCommand(const Options& options) {
  v1::GetBestRequest request;
  HONE_RETURN_IF_ERROR(SetWorkloadAndTarget(options, request));
  request.set_top(options.top);
  request.set_nearest(options.nearest);
  HONE_ASSIGN_OR_RETURN(Connection connection, Connection::Open(options));
  const absl::StatusOr<v1::GetBestResponse> best = connection.GetBest(request);
  if (absl::IsNotFound(best.status())) {
    return absl::NotFoundError(
        absl::StrCat(best.status().message(), "\nTo make one: ", CommandLine("tune", options)));
  }
  HONE_RETURN_IF_ERROR(best.status());
  std::ranges::for_each(best->warnings(), Warn);
  for (const v1::Record& record : best->records()) {
    if (!options.json && &record != &best->records(0)) Print("");
    options.json ? PrintJson(record) : PrintRecord(record);
  }
  return absl::OkStatus();
}

absl::Status RecordsCommand(const Options& options) {
  v1::ListRecordsRequest request;
  if (!options.workload.empty()) {
    HONE_ASSIGN_OR_RETURN(const LoadedWorkload loaded, LoadWorkload(options));
    *request.mutable_workload() = loaded.spec;
  }
  const bool changes_target = options.threads > 0 || !options.cache.empty();
  request.set_target(options.targets.empty() && changes_target ? "cpu" : options.target());
  *request.mutable_target_options() = TargetOptionsOf(options);
  request.set_job_id(options.job);
  request.set_record_id(options.record);
  HONE_ASSIGN_OR_RETURN(Connection connection, Connection::Open(options));
  if (options.json) return connection.ListRecords(request, PrintJson);

  constexpr size_t kShownKeyLength = 12;
  Table table = {{"RECORD", "JOB", "WORKLOAD", "RESULT", "CONFIRMED", "TARGET"}};
  HONE_RETURN_IF_ERROR(connection.ListRecords(request, [&](const v1::Record& record) {
    table.push_back({record.id(), record.job_id(), record.workload_key().substr(0, kShownKeyLength),
                     SpeedText(record), record.confirmed() ? "yes" : "", record.target()});
  }));
  PrintList(table, "no records");
  return absl::OkStatus();
}

absl::Status ImportCommand(const Options& options) {
  const std::string file_name = options.file == "-" ? "<stdin>" : options.file;
  HONE_ASSIGN_OR_RETURN(const std::string text,
                        ReadText(options.file, std::numeric_limits<size_t>::max()));
  const absl::StatusOr<Export> file = ParseExport(text, file_name);
  if (!file.ok()) return NothingImported(file.status().message());
  if (file->records.empty()) Warn(file_name + " holds no records");

  HONE_ASSIGN_OR_RETURN(Connection connection, Connection::Open(options));
  const absl::StatusOr<v1::ImportRecordsResponse> counts = connection.ImportRecords(file->records);
  if (absl::IsInvalidArgument(counts.status())) {
    return NothingImported(AtItsLine(counts.status().message(), *file, file_name));
  }
  HONE_RETURN_IF_ERROR(counts.status());
  if (options.json) {
    PrintJson(*counts);
  } else {
    Print(absl::StrFormat("imported %s; %d already stored", CountText(counts->imported(), "record"),
                          counts->already_stored()));
  }
  return absl::OkStatus();
}

}  // namespace hone
