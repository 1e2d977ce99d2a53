#pragma once

#include "absl/status/status.h"
#include "client/options.h"

// One function for each command. It prints results on standard output, and progress and warnings
// on standard error. InvalidArgument is bad input, and NotFound is a missing record.

namespace hone {

absl::Status TuneCommand(const Options& options);
absl::Status MeasureCommand(const Options& options);
absl::Status WatchCommand(const Options& options);
absl::Status CancelCommand(const Options& options);
absl::Status JobsCommand(const Options& options);
absl::Status ReportCommand(const Options& options);

absl::Status BuildCommand(const Options& options);
absl::Status RunCommand(const Options& options);
absl::Status ShowCommand(const Options& options);

absl::Status BestCommand(const Options& options);
absl::Status RecordsCommand(const Options& options);
absl::Status ImportCommand(const Options& options);

absl::Status TasksCommand(const Options& options);
absl::Status OpsCommand(const Options& options);
absl::Status SpaceCommand(const Options& options);
absl::Status RunnersCommand(const Options& options);
absl::Status TargetsCommand(const Options& options);

}  // namespace hone
