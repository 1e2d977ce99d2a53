#include "client/requests.h"

#include <algorithm>
#include <filesystem>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "client/files.h"
#include "client/text.h"
#include "common/base/status.h"
#include "common/rpc/messages.h"
#include "common/workload/builtins.h"

namespace hone {
namespace {

constexpr size_t kMaxSourceBytes = 1 << 20;

// A built-in name comes before a file, which may well be a program built from that workload.
absl::StatusOr<std::string> WorkloadSource(const std::string& name) {
  if (absl::EndsWithIgnoreCase(name, ".onnx")) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "'%s' is an ONNX model, which this release cannot read; give a .hone file", name));
  }
  const absl::StatusOr<BuiltinWorkload> builtin = FindBuiltinWorkload(name);
  if (builtin.ok()) return std::string(builtin->source);

  const std::filesystem::path path = name;
  std::error_code ignored;
  if (name != "-" && !path.has_parent_path() && !std::filesystem::exists(path, ignored)) {
    if (!path.has_extension()) return builtin.status();
    if (FindBuiltinWorkload(path.stem().string()).ok()) {
      return absl::InvalidArgumentError(
          absl::StrFormat("there is no file '%s'; the built-in workload is called '%s'", name,
                          path.stem().string()));
    }
  }
  return ReadText(name, kMaxSourceBytes);
}

}  // namespace

absl::StatusOr<LoadedWorkload> LoadWorkload(const Options& options) {
  v1::WorkloadSpec spec;
  spec.set_name(ValidUtf8(options.workload));
  HONE_ASSIGN_OR_RETURN(*spec.mutable_source(), WorkloadSource(options.workload));
  if (spec.source().empty()) {
    return absl::InvalidArgumentError(absl::StrFormat("'%s' is empty", options.workload));
  }
  spec.mutable_params()->insert(options.params.begin(), options.params.end());
  HONE_ASSIGN_OR_RETURN(Workload workload, ResolveWorkload(spec));
  return LoadedWorkload{std::move(spec), std::move(workload)};
}

absl::StatusOr<v1::ScheduleChoice> LoadScheduleChoice(const Options& options) {
  v1::ScheduleChoice choice;
  if (options.schedule == kDefaultSchedule) {
    choice.set_default_schedule(true);
  } else if (!options.schedule.empty()) {
    HONE_ASSIGN_OR_RETURN(*choice.mutable_text(), ReadText(options.schedule, kMaxSourceBytes));
    choice.set_file_name(ValidUtf8(options.schedule));
  } else if (!options.record.empty()) {
    choice.set_record_id(options.record);
  }
  for (const auto& [name, value] : options.knobs) {
    if (!absl::SimpleAtoi(value, &(*choice.mutable_knobs())[name])) {
      return absl::InvalidArgumentError(
          absl::StrFormat("--knob %s=%s: a knob's value is a whole number", name, value));
    }
  }
  return choice;
}

v1::TargetOptions TargetOptionsOf(const Options& options) {
  v1::TargetOptions changes;
  changes.set_threads(options.threads);
  if (!options.cache.empty()) {
    changes.set_cache(options.cache == "cold" ? v1::CACHE_MODE_COLD : v1::CACHE_MODE_WARM);
  }
  return changes;
}

std::string LibraryName(const Options& options) {
  if (!options.name.empty()) return options.name;
  std::string name = std::filesystem::path(options.workload).stem();
  std::ranges::replace_if(name, [](char c) { return !absl::ascii_isalnum(c); }, '_');
  return absl::ascii_isalpha(name[0]) ? name : "kernel" + name;
}

std::string CommandLine(const std::string& command, const Options& options,
                        const std::vector<std::string>& more) {
  std::vector<std::string> words = {"hone", command, options.workload};
  for (const auto& [name, value] : options.params) words.push_back(absl::StrCat(name, "=", value));
  const auto add = [&](const std::vector<std::string>& flags) {
    words.insert(words.end(), flags.begin(), flags.end());
  };
  if (!options.targets.empty()) add({"--target", options.target()});
  if (options.threads > 0) add({"--threads", absl::StrCat(options.threads)});
  if (!options.cache.empty()) add({"--cache", options.cache});
  add(options.service_flags);
  add(more);
  return ShellText(words);
}

}  // namespace hone
