#include "common/rpc/messages.h"

#include "absl/strings/ascii.h"
#include "absl/strings/str_replace.h"
#include "common/base/status.h"
#include "common/workload/builtins.h"
#include "common/workload/parse.h"

namespace hone {

std::string_view HoneVersion() { return HONE_VERSION; }

absl::StatusOr<v1::WorkloadSpec> WithSource(v1::WorkloadSpec spec) {
  if (!spec.source().empty()) return spec;
  if (spec.name().empty()) {
    return absl::InvalidArgumentError("no workload: give its source or a built-in name");
  }
  HONE_ASSIGN_OR_RETURN(const BuiltinWorkload builtin, FindBuiltinWorkload(spec.name()));
  spec.set_source(std::string(builtin.source));
  return spec;
}

absl::StatusOr<Workload> ResolveWorkload(const v1::WorkloadSpec& spec) {
  HONE_ASSIGN_OR_RETURN(const v1::WorkloadSpec whole, WithSource(spec));
  return ParseWorkload(whole.source(), {whole.params().begin(), whole.params().end()},
                       whole.name().empty() ? "<workload>" : whole.name());
}

v1::Error ToError(const absl::Status& status) {
  v1::Error error;
  error.set_code(status.raw_code());
  error.set_message(std::string(status.message()));
  return error;
}

absl::Status FromError(const v1::Error& error) {
  return {static_cast<absl::StatusCode>(error.code()), error.message()};
}

google::protobuf::Timestamp ToTimestamp(absl::Time time) {
  const timespec parts = absl::ToTimespec(time);
  google::protobuf::Timestamp timestamp;
  timestamp.set_seconds(parts.tv_sec);
  timestamp.set_nanos(static_cast<int32_t>(parts.tv_nsec));
  return timestamp;
}

absl::Time FromTimestamp(const google::protobuf::Timestamp& timestamp) {
  return absl::FromUnixSeconds(timestamp.seconds()) + absl::Nanoseconds(timestamp.nanos());
}

std::string OutcomeText(v1::Outcome outcome) {
  return absl::AsciiStrToLower(
      absl::StrReplaceAll(v1::Outcome_Name(outcome), {{"OUTCOME_", ""}, {"_", " "}}));
}

}  // namespace hone
