#include "client/cli/text.h"

#include <algorithm>
#include <cstdio>

#include "absl/strings/ascii.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "common/target/target.h"

namespace hone {
namespace {

void WriteLines(std::FILE* stream, std::string_view text) {
  absl::FPrintF(stream, "%s%s", text, text.ends_with('\n') ? "" : "\n");
}

// Gives three significant digits for numbers from 1, and never an exponent.
std::string Rounded(double number) {
  int decimals = 0;
  for (double limit = 99.95; number < limit && decimals < 2; limit /= 10) ++decimals;
  return absl::StrFormat("%.*f", decimals, number);
}

}  // namespace

void Print(std::string_view text) { WriteLines(stdout, text); }

void Report(std::string_view text) {
  std::fflush(stdout);
  WriteLines(stderr, text);
}

void Warn(std::string_view text) { Report(absl::StrFormat("hone: warning: %s", text)); }

void PrintHint(std::string_view hint, bool json) {
  const std::string line = absl::StrFormat("Hint: %s", hint);
  json ? Report(line) : Print("\n" + line);
}

std::string SecondsText(double seconds) {
  if (seconds >= 100) return absl::FormatDuration(absl::Seconds(static_cast<int64_t>(seconds)));
  for (const char* unit : {" s", " ms", " us"}) {
    if (seconds >= 0.9995) return Rounded(seconds) + unit;
    seconds *= 1000;
  }
  return Rounded(seconds) + " ns";
}

std::string RateText(double operations, double seconds) {
  return Rounded(operations / seconds / 1e9) + " GFLOP/s";
}

std::string TimeText(absl::Time time) {
  return absl::FormatTime("%Y-%m-%d %H:%M:%S", time, absl::LocalTimeZone());
}

std::string CountText(int64_t count, std::string_view noun) {
  return absl::StrFormat("%d %s%s", count, noun, count == 1 ? "" : "s");
}

std::string ShortTargetText(const std::string& target) {
  const std::string shorter = target.substr(0, target.find(":features="));
  const absl::StatusOr<Target> parsed = ParseTarget(shorter);
  return parsed.ok() && TargetText(*parsed) == target ? shorter : target;
}

std::string ShellText(const std::vector<std::string>& words) {
  const auto is_plain = [](char c) {
    return absl::ascii_isalnum(c) || std::string_view("%+,-./:=@_").find(c) != std::string::npos;
  };
  return absl::StrJoin(words, " ", [&](std::string* line, const std::string& word) {
    *line += !word.empty() && std::ranges::all_of(word, is_plain)
                 ? word
                 : "'" + absl::StrReplaceAll(word, {{"'", "'\\''"}}) + "'";
  });
}

std::string TableText(const Table& rows) {
  std::vector<size_t> widths;
  for (const auto& row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    for (size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], row[i].size());
  }
  std::string text;
  for (const auto& row : rows) {
    std::string line;
    for (size_t i = 0; i < row.size(); ++i) {
      absl::StrAppendFormat(&line, "%-*s  ", static_cast<int>(widths[i]), row[i]);
    }
    std::ranges::replace_if(line, absl::ascii_iscntrl, ' ');
    absl::StripTrailingAsciiWhitespace(&line);
    text += line + "\n";
  }
  return text;
}

void PrintList(const Table& rows, std::string_view if_empty) {
  rows.size() > 1 ? Print(TableText(rows)) : Report(if_empty);
}

}  // namespace hone
