#include "common/rpc/logging.h"

#include <spdlog/cfg/env.h>
#include <spdlog/sinks/stdout_sinks.h>
#include <spdlog/spdlog.h>

#include <array>
#include <string>

#include "absl/strings/escaping.h"

namespace hone {

void SetUpLogging(std::string_view program) {
  spdlog::set_default_logger(spdlog::stderr_logger_mt(std::string(program)));
  spdlog::set_pattern("time=%Y-%m-%dT%H:%M:%S.%eZ level=%l program=%n %v",
                      spdlog::pattern_time_type::utc);
  spdlog::cfg::load_env_levels();
}

void Log(Severity severity, std::string_view event, std::initializer_list<LogField> fields) {
  static constexpr std::array kLevels = {spdlog::level::debug, spdlog::level::info,
                                         spdlog::level::warn, spdlog::level::err};
  std::string line = absl::StrCat("event=\"", std::string(event), "\"");
  for (const LogField& field : fields) {
    absl::StrAppend(&line, " ", std::string(field.key), "=\"",
                    absl::Utf8SafeCEscape(field.value.Piece()), "\"");
  }
  spdlog::default_logger_raw()->log(kLevels[static_cast<int>(severity)],
                                    spdlog::string_view_t(line));
}

}  // namespace hone
