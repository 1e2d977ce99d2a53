// The commands that read and store records.

#include <algorithm>
#include <set>
#include <string>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "client/cli/commands.h"
#include "client/cli/connection.h"
#include "client/cli/export_reader.h"
#include "client/cli/json.h"
#include "client/cli/requests.h"
#include "client/cli/results.h"
#include "client/cli/tasks.h"
#include "client/cli/text.h"
#include "common/base/status.h"
#include "common/rpc/messages.h"

namespace hone {
namespace {

// The coordinator names a record by its place, as in "record 3: ...". This names it by its line.
std::string AtItsLine(absl::string_view refusal, const std::string& file_name,
                      const std::vector<int64_t>& lines) {
  const std::pair<absl::string_view, absl::string_view> parts =
      absl::StrSplit(absl::StripPrefix(refusal, "record "), absl::MaxSplits(": ", 1));
  size_t number = 0;
  if (!absl::SimpleAtoi(parts.first, &number) || number < 1 || number > lines.size()) {
    return std::string(refusal);
  }
  return absl::StrFormat("%s:%d: %s", file_name, lines[number - 1], parts.second);
}

absl::Status NothingImported(absl::string_view cause) {
  return absl::InvalidArgumentError(absl::StrCat(cause, "\nNothing was imported."));
}

// Calls `each` on the records of a workload's tasks, or on all records if no workload is given.
absl::Status EachRecord(const Options& options, absl::FunctionRef<void(const v1::Record&)> each) {
  const bool names_target = !options.targets.empty() || TargetOptionsOf(options).ByteSizeLong() > 0;
  v1::ListRecordsRequest request;
  request.set_job_id(options.job);
  request.set_record_id(options.record);
  if (options.workload.empty()) {
    if (!options.only.empty() || !options.placements.empty()) {
      return absl::InvalidArgumentError("--only and --place need a model");
    }
    request.set_target(options.targets.empty() && names_target ? "cpu" : options.target());
    *request.mutable_target_options() = TargetOptionsOf(options);
    HONE_ASSIGN_OR_RETURN(Connection connection, Connection::Open(options));
    return connection.ListRecords(request, each);
  }
  Options filter = options;
  filter.record.clear();  // Here --record narrows the list, and chooses no schedule.
  HONE_ASSIGN_OR_RETURN(Tasks tasks, Tasks::Open(filter));
  std::set<std::string> listed;
  for (const v1::Task& task : tasks.all) {
    tasks.Address(task, request);
    if (!names_target) request.clear_target();
    if (!listed.insert(task.workload_key() + request.target()).second) continue;
    HONE_RETURN_IF_ERROR(tasks.connection.ListRecords(request, each));
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status BestCommand(const Options& options) {
  HONE_ASSIGN_OR_RETURN(Tasks tasks, Tasks::Open(options));
  const bool as_table = !options.json && tasks.all.size() > 1 && options.top <= 1;
  std::vector<TaskResult> results;
  std::vector<std::string> misses;
  for (const v1::Task& task : tasks.all) {
    v1::GetBestRequest request;
    tasks.Address(task, request);
    request.set_top(options.top);
    request.set_nearest(options.nearest);
    request.set_of_model(!task.names().empty());
    const absl::StatusOr<v1::GetBestResponse> best = tasks.connection.GetBest(request);
    results.push_back({.task = task});
    if (absl::IsNotFound(best.status())) {
      misses.emplace_back(best.status().message());
      continue;
    }
    HONE_RETURN_IF_ERROR(best.status());
    std::ranges::for_each(best->warnings(), Warn);
    results.back().record = best->records(0);
    results.back().note = "record " + best->records(0).id();
    if (as_table) continue;
    if (!options.json) PrintTaskHeading(tasks, task);
    for (const v1::Record& record : best->records()) {
      if (!options.json && &record != &best->records(0)) Print("");
      options.json ? PrintJson(record) : PrintRecord(record);
    }
  }
  if (as_table && misses.size() < results.size()) PrintTaskResults(results, "KERNEL");
  if (misses.empty()) return absl::OkStatus();
  return absl::NotFoundError(absl::StrCat(
      results.size() > 1
          ? absl::StrFormat("for %d of %d tasks, there is ", misses.size(), results.size())
          : "",
      misses[0], "\nTo make one: ", CommandLine("tune", options)));
}

absl::Status BestsCommand(const Options& options) {
  HONE_ASSIGN_OR_RETURN(Connection connection, Connection::Open(options));
  const std::string search = absl::StrJoin(options.words, " ");
  if (options.json) return connection.ListBests(search, PrintJson);
  Table table = {{"WORKLOAD", "TARGET", "TIME", "OWNER", "FOUND", "SHAPES"}};
  HONE_RETURN_IF_ERROR(connection.ListBests(search, [&](const v1::Record& record) {
    table.push_back({record.name(), ShortTargetText(record.target()),
                     SecondsText(record.shown_seconds()), record.owner(),
                     TimeText(FromTimestamp(record.create_time())), record.shapes()});
  }));
  PrintList(table, search.empty() ? "no bests" : "no best has all those words");
  return absl::OkStatus();
}

absl::Status RecordsCommand(const Options& options) {
  if (options.json) return EachRecord(options, PrintJson);
  constexpr size_t kShownKeyLength = 12;
  Table table = {{"RECORD", "JOB", "WORKLOAD", "RESULT", "CONFIRMED", "TARGET"}};
  HONE_RETURN_IF_ERROR(EachRecord(options, [&](const v1::Record& record) {
    table.push_back({record.id(), record.job_id(), record.workload_key().substr(0, kShownKeyLength),
                     SpeedText(record), record.confirmed() ? "yes" : "",
                     ShortTargetText(record.target())});
  }));
  PrintList(table, "no records");
  return absl::OkStatus();
}

absl::Status ImportCommand(const Options& options) {
  HONE_ASSIGN_OR_RETURN(ExportReader file, ExportReader::Open(options.file));
  // A file that is no export at all is refused before any database is made.
  absl::StatusOr<std::optional<v1::Record>> first = file.Next();
  if (!first.ok()) return NothingImported(first.status().message());
  if (!*first) Warn(file.name() + " holds no records");

  HONE_ASSIGN_OR_RETURN(Connection connection, Connection::Open(options));
  std::vector<int64_t> lines;
  const absl::StatusOr<v1::ImportRecordsResponse> counts = connection.ImportRecords([&] {
    absl::StatusOr<std::optional<v1::Record>> record = lines.empty() ? first : file.Next();
    lines.push_back(file.line());
    return record;
  });
  if (absl::IsInvalidArgument(counts.status())) {
    return NothingImported(AtItsLine(counts.status().message(), file.name(), lines));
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
