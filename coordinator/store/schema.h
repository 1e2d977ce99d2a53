#pragma once

#include "coordinator/store/database.h"

namespace hone {

extern const int64_t kSchemaVersion;

// Reading needs nothing that a migration after this version adds. So a database of this version or
// later opens even if it cannot be written.
inline constexpr int64_t kOldestReadableVersion = 1;

// Returns 0 for a database with no schema yet. If the database is another program's or a later
// release's, it fails with FailedPrecondition, and the message continues the database's name.
int64_t StoredVersion(Sql& sql);

// Brings an empty or older database up to date. Call it within a transaction.
void Migrate(Sql& sql);

}  // namespace hone
