#pragma once

#include <string>

namespace hone {

// Returns whether `location`, the value of --db, is meant for a database server and so may hold a
// password: a URL, or libpq's "host=... password=...". It may be malformed. All else is a path.
bool NamesDatabaseServer(const std::string& location);

}  // namespace hone
