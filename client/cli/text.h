#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/time/time.h"

// These functions write the command's output for people.

namespace hone {

void Print(std::string_view text);   // It writes a line to standard output.
void Report(std::string_view text);  // It writes a line to standard error.
void Warn(std::string_view text);
// Prints a coordinator's hint after a command's results, or beside JSON on standard error.
void PrintHint(std::string_view hint, bool json);

std::string SecondsText(double seconds);                      // "1.23 ms", "2m5s".
std::string RateText(double operations, double seconds);      // "218 GFLOP/s".
std::string TimeText(absl::Time time);                        // It uses the local zone.
std::string CountText(int64_t count, std::string_view noun);  // "1 trial", "2 trials".

// Returns a target without its list of features, if they are just those of its model. The result
// still names the same target.
std::string ShortTargetText(const std::string& target);

// Returns a command line that a shell reads back as `words`.
std::string ShellText(const std::vector<std::string>& words);

// TableText puts rows in aligned columns. A control character in a cell becomes a space.
using Table = std::vector<std::vector<std::string>>;
std::string TableText(const Table& rows);

// Prints a table whose first row is its heading. If that is all, it reports `if_empty` instead.
void PrintList(const Table& rows, std::string_view if_empty);

}  // namespace hone
