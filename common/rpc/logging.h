#pragma once

#include <cstdint>
#include <initializer_list>
#include <string_view>

#include "absl/strings/str_cat.h"

namespace hone {

enum class Severity : uint8_t { kDebug, kInfo, kWarning, kError };

struct LogField {
  std::string_view key;
  const absl::AlphaNum& value;
};

// Names the program in each line, and takes the least severity to print from $SPDLOG_LEVEL
// ("debug", "info", "warning", "error" or "off"; by default "info").
void SetUpLogging(std::string_view program);

// Writes one line of key=value pairs to standard error. Values are quoted and escaped.
//
//   Log(Severity::kInfo, "job ended", {{"job", id}, {"trials", 20}});
void Log(Severity severity, std::string_view event, std::initializer_list<LogField> fields = {});

}  // namespace hone
