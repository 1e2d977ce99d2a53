#pragma once

#include "coordinator/store/database.h"

namespace hone {

// False also if there is no schema yet, which leaves an error in `sql`.
bool SchemaIsCurrent(Sql& sql);

// Within a transaction, brings an empty or older database up to date, and refuses a newer one.
void Migrate(Sql& sql);

}  // namespace hone
