#include "client/cli/progress.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <string_view>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/time/clock.h"
#include "client/cli/results.h"
#include "client/cli/text.h"

namespace hone {
namespace {

constexpr absl::Duration kPlainInterval = absl::Seconds(2);
constexpr int kBarWidth = 24;

bool IsTerminal() {
  const char* kind = secure_getenv("TERM");
  return isatty(STDERR_FILENO) != 0 && kind != nullptr && std::string_view(kind) != "dumb";
}

// Returns text like "12/200 trials, 3/30 s".
std::string BudgetText(const v1::Job& job, const v1::Totals& totals) {
  return absl::StrFormat("%s, %.1f%s s",
                         job.trials() > 0
                             ? absl::StrFormat("%d/%d trials", totals.trials_done(), job.trials())
                             : CountText(totals.trials_done(), "trial"),
                         totals.elapsed_seconds(),
                         job.time_seconds() > 0 ? absl::StrCat("/", job.time_seconds()) : "");
}

std::string BudgetWithBar(const v1::Job& job, const v1::Totals& totals) {
  if (job.trials() == 0 && job.time_seconds() == 0) {
    return BudgetText(job, totals) + ", until gains stop or Ctrl-C";
  }
  std::string bar(static_cast<size_t>(totals.budget_used() * kBarWidth), '#');
  bar.resize(kBarWidth, '.');
  return absl::StrCat("[", bar, "] ", BudgetText(job, totals));
}

std::vector<std::string> TerminalLines(const v1::Job& job) {
  Table rows = {{"workload", absl::StrCat(job.workload(), " (job ", job.id(), ")")}};
  for (const v1::Totals& totals : job.totals()) {
    rows.push_back({"target", ShortTargetText(totals.target())});
    if (!totals.waiting_for().empty()) rows.push_back({"waiting", "for " + totals.waiting_for()});
    if (job.kind() == v1::JOB_KIND_MEASURE) continue;
    rows.push_back({"progress", BudgetWithBar(job, totals)});
    rows.push_back({"best", BestText(totals)});
    if (!totals.failures().empty()) rows.push_back({"failed", FailuresText(totals)});
  }
  return absl::StrSplit(TableText(rows), '\n', absl::SkipEmpty());
}

}  // namespace

ProgressDisplay::ProgressDisplay(bool is_private)
    : is_private_(is_private), is_terminal_(IsTerminal()) {}

ProgressDisplay::~ProgressDisplay() {
  if (is_terminal_) Draw({});
}

void ProgressDisplay::Update(const v1::Job& job) {
  if (is_terminal_) {
    Draw(TerminalLines(job));
    return;
  }
  if (printed_.empty() && job.kind() != v1::JOB_KIND_MEASURE) {
    Report(absl::StrCat("job ", job.id(), ": tuning ", job.workload()));
  }
  printed_.resize(job.totals_size());
  for (int i = 0; i < job.totals_size(); ++i) PrintIfNew(job, job.totals(i), printed_[i]);
}

// Lines are cut to the window, since one that wraps or scrolls away could not be drawn over.
void ProgressDisplay::Draw(const std::vector<std::string>& lines) {
  winsize window = {};
  ioctl(STDERR_FILENO, TIOCGWINSZ, &window);
  const int columns = window.ws_col > 0 ? window.ws_col : 80;
  const int rows = window.ws_row > 0 ? window.ws_row : 24;
  std::string frame = drawn_lines_ > 0 ? absl::StrCat("\r\x1b[", drawn_lines_, "A") : "";
  drawn_lines_ = std::min(static_cast<int>(lines.size()), rows - 1);
  for (int i = 0; i < drawn_lines_; ++i) {
    absl::StrAppend(&frame, lines[i].substr(0, columns - 1), "\x1b[K\n");
  }
  absl::FPrintF(stderr, "%s\x1b[J", frame);
}

void ProgressDisplay::PrintIfNew(const v1::Job& job, const v1::Totals& totals,
                                 Printed& last) const {
  const std::string waiting_for = is_private_ ? "" : totals.waiting_for();
  const bool has_trials = totals.trials_done() > 0 && job.kind() != v1::JOB_KIND_MEASURE;
  if (!has_trials && waiting_for.empty()) return;

  Printed now = {.event = absl::StrCat(totals.of_model() ? 0 : totals.seconds(), " ",
                                       totals.failures_size(), waiting_for, totals.end_reason()),
                 .trials = totals.trials_done(),
                 .time = absl::Now()};
  const bool is_due = now.trials != last.trials && now.time - last.time >= kPlainInterval;
  if (now.event == last.event && !is_due) return;
  last = std::move(now);

  std::vector<std::string> parts;
  if (has_trials) parts = {BudgetText(job, totals), "best " + BestText(totals)};
  if (!totals.failures().empty()) parts.push_back("failed: " + FailuresText(totals));
  if (!waiting_for.empty()) parts.push_back("waiting for " + waiting_for);
  Report((printed_.size() > 1 ? ShortTargetText(totals.target()) + ": " : "") +
         absl::StrJoin(parts, "; "));
}

}  // namespace hone
