// `hone doctor`. It learns what this host can do by doing it, with other commands on a tiny
// workload, so each refusal is the one that a user would meet.

#include <fcntl.h>
#include <google/protobuf/util/json_util.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdlib>
#include <filesystem>
#include <string>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "absl/time/clock.h"
#include "client/cli/commands.h"
#include "client/cli/doctor/disturbances.h"
#include "client/cli/json.h"
#include "client/cli/text.h"
#include "common/base/status.h"
#include "common/files/files.h"
#include "common/host/child_process.h"
#include "common/host/descriptor.h"
#include "common/runtime/runtime.h"

namespace hone {
namespace {

constexpr absl::Duration kLoadInterval = absl::Milliseconds(300);
constexpr absl::Duration kProbeLimit = absl::Minutes(2);

// Runs a command on an empty store in `folder`. Returns all that it wrote, or fails with that.
absl::StatusOr<std::string> Probe(const std::string& command, const std::vector<std::string>& flags,
                                  const std::filesystem::path& folder) {
  std::vector<std::string> arguments = {"hone", command, "matmul", "M=32", "N=32", "K=32"};
  arguments.insert(arguments.end(), {"--schedule", kDefaultSchedule, "--json"});
  arguments.insert(arguments.end(), {"--db", folder / "hone.db"});
  arguments.insert(arguments.end(), flags.begin(), flags.end());
  const std::string log = folder / "output";
  const Descriptor output(open(log.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600));
  HONE_ASSIGN_OR_RETURN(const auto child,
                        ChildProcess::Start({.arguments = arguments, .output = output.get()}));
  const std::optional<ExitStatus> exit = child->Wait(absl::Now() + kProbeLimit);
  if (!exit) return absl::DeadlineExceededError("a tiny workload did not end in two minutes");
  HONE_ASSIGN_OR_RETURN(std::string text, ReadText(log, 1 << 20));
  if (exit->code == 0 && exit->signal == 0) return text;
  absl::StripAsciiWhitespace(&text);
  const size_t message = text.rfind("hone: ");
  if (message == std::string::npos) return absl::InternalError("hone " + exit->Text());
  return absl::InternalError(absl::StripPrefix(text.substr(message), "hone: "));
}

absl::StatusOr<std::string> CanTune(const char* device, const std::filesystem::path& folder) {
  HONE_ASSIGN_OR_RETURN(const std::string text, Probe("measure", {"--target", device}, folder));
  // Warnings come first, and the record last.
  const std::string last_line = text.substr(text.rfind('\n', text.size() - 2) + 1);
  v1::Record record;
  if (!google::protobuf::util::JsonStringToMessage(last_line, &record).ok()) {
    return absl::InternalError("hone measure printed no record");
  }
  return absl::StrCat("tunes ", record.target(), " on ", record.driver());
}

absl::StatusOr<std::string> CanCompileCuda(const std::filesystem::path& folder) {
  HONE_RETURN_IF_ERROR(Probe("build", {"--target", "cuda:sm_80", "-o", folder}, folder).status());
  return "builds CUDA libraries";
}

v1::Finding Ability(const char* check, const absl::StatusOr<std::string>& result) {
  v1::Finding finding;
  finding.set_check(check);
  finding.set_verdict(result.ok() ? v1::Finding::VERDICT_OK : v1::Finding::VERDICT_UNAVAILABLE);
  finding.set_detail(result.ok() ? *result : std::string(result.status().message()));
  return finding;
}

void PrintFindings(const std::vector<v1::Finding>& findings) {
  Table table;
  for (const v1::Finding& finding : findings) {
    const std::string verdict = v1::Finding::Verdict_Name(finding.verdict());
    table.push_back({finding.check(), absl::AsciiStrToLower(absl::StripPrefix(verdict, "VERDICT_")),
                     finding.detail()});
    if (!finding.advice().empty()) table.push_back({"", "", "To fix: " + finding.advice()});
  }
  Print(TableText(table));
}

}  // namespace

absl::Status DoctorCommand(const Options& options) {
  // First, before the probes add to the load.
  std::vector<v1::Finding> findings =
      FindDisturbances({.cores = AllowedCores(), .usable_cores = HoneV1UsableCores(), .wait = [] {
                          absl::SleepFor(kLoadInterval);
                        }});

  HONE_ASSIGN_OR_RETURN(const std::string folder, MakeTemporaryFolder());
  const absl::Cleanup remove = [&] {
    std::error_code ignored;
    std::filesystem::remove_all(folder, ignored);
  };
  findings.insert(findings.begin(),
                  {Ability("cpu", CanTune("cpu", folder)), Ability("nvrtc", CanCompileCuda(folder)),
                   Ability("cuda", CanTune("cuda", folder))});
  if (options.json) {
    std::ranges::for_each(findings, PrintJson);
  } else {
    PrintFindings(findings);
  }
  if (findings.front().verdict() == v1::Finding::VERDICT_OK) return absl::OkStatus();
  return absl::FailedPreconditionError("this host cannot tune for its CPU");
}

}  // namespace hone
