#pragma once

#include <map>
#include <span>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "common/workload/source.h"
#include "common/workload/workload.h"

namespace hone {

// Parses and checks a workload. `params` replaces parameters' values by name, and `file_name` is
// for messages. Every refusal is InvalidArgument, with line, column and a caret where it has them.
absl::StatusOr<Workload> ParseWorkload(std::string_view source,
                                       const std::map<std::string, std::string>& params = {},
                                       std::string_view file_name = "<workload>");

// Parses the statements of a user's own kernel, whose outputs need no formula. `visible` is as for
// TokenStream::CreateWithin.
absl::StatusOr<Workload> ParseDeclarations(Source source, std::string_view visible,
                                           const std::map<std::string, std::string>& params);

// Parses an expression of these sizes, as LengthText writes it.
absl::StatusOr<Index> ParseLength(std::string_view text, std::span<const Size> sizes);

inline constexpr int kMaxModelStages = 32768;
inline constexpr int kMaxModelSourceMib = 3;

// Parses a whole model, which has the larger limits above.
absl::StatusOr<Workload> ParseModelWorkload(std::string_view source,
                                            std::string_view file_name = "<model>",
                                            const std::map<std::string, std::string>& params = {});

}  // namespace hone
