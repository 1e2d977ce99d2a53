#pragma once

#include <memory>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "coordinator/space/space.h"

namespace hone {

// Returns the space whose families are the templates of GenerateSpace. Its candidates are stored as
// the text of a fixed template, in the names of WithCanonicalNames(workload). `user_template` is in
// the workload's own names, and is refused with InvalidArgument if it cannot be read.
// The space of a user's own kernel is that of the knobs in its source.
absl::StatusOr<std::unique_ptr<Space>> MakeTemplateSpace(
    const Workload& workload, const Target& target,
    const std::optional<std::string>& user_template);

}  // namespace hone
