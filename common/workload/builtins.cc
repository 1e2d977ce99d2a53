#include "common/workload/builtins.h"

#include <string>
#include <vector>

#include "common/workload/source.h"

namespace hone {
namespace {

constexpr BuiltinWorkload kBuiltins[] = {
#include "builtin_workloads.inc"
};

}  // namespace

std::string_view BuiltinWorkload::description() const {
  constexpr std::string_view kCommentStart = "# ";
  if (!source.starts_with(kCommentStart)) return "";
  return source.substr(0, source.find_first_of("\r\n")).substr(kCommentStart.size());
}

std::span<const BuiltinWorkload> BuiltinWorkloads() { return kBuiltins; }

absl::StatusOr<BuiltinWorkload> FindBuiltinWorkload(std::string_view name) {
  std::vector<std::string> known;
  for (const BuiltinWorkload& builtin : kBuiltins) {
    if (builtin.name == name) return builtin;
    known.emplace_back(builtin.name);
  }
  return absl::InvalidArgumentError("there is no built-in workload '" + std::string(name) + "'" +
                                    SuggestName(name, known));
}

}  // namespace hone
