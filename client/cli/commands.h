#pragma once

#include "absl/status/status.h"
#include "client/cli/options.h"

// Each command is one function. It prints results on standard output, and progress and warnings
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
absl::Status BestsCommand(const Options& options);
absl::Status RecordsCommand(const Options& options);
absl::Status ImportCommand(const Options& options);

absl::Status TasksCommand(const Options& options);
absl::Status OpsCommand(const Options& options);
absl::Status SpaceCommand(const Options& options);
absl::Status RunnersCommand(const Options& options);
absl::Status TargetsCommand(const Options& options);

absl::Status DoctorCommand(const Options& options);

// These two are for the Python package, and no part of the public interface.
//
// Starts private services, with workers if there are targets, and prints their address and the
// number of workers. Ends on a signal, at the end of standard input, or when one of them fails.
absl::Status ServeCommand(const Options& options);
// Prints two lines of JSON: the WorkloadSpec, and an object with a model's `external_files` and
// the names of its `unsupported` nodes. If `file` is set, it writes the model's weights there, and
// refuses a model that has such nodes. With `json`, such nodes are no cause for a message.
absl::Status ResolveCommand(const Options& options);

}  // namespace hone
