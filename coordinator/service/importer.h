#pragma once

#include <stop_token>

#include "absl/functional/function_ref.h"
#include "coordinator/store/store.h"

namespace hone {

// Checks a stream of records, and stores all of them or none. It holds few at a time in memory, and
// leaves the database to other writers at least half of the time. `read` returns false at the end
// of the stream, and `is_cancelled` then says whether the stream was cut short.
//
// InvalidArgument names a bad record by its place, as in "record 3: ...". If `as_author` is an
// error, a record of a user's own kernel is refused with that.
absl::StatusOr<v1::ImportRecordsResponse> ImportRecords(
    Store& store, const absl::Status& as_author,
    absl::FunctionRef<bool(v1::ImportRecordsRequest&)> read,
    absl::FunctionRef<bool()> is_cancelled);

// Finishes the imports whose coordinator has gone. An import that had been accepted is stored
// whole, and any other leaves nothing.
absl::Status FinishAbandonedImports(Store& store, const std::stop_token& stop = {});

}  // namespace hone
