#pragma once

#include <string_view>

namespace hone {

// Prints where one of our own invariants broke, and aborts. Bad input is a Status instead.
[[noreturn]] void CheckFailed(const char* file, int line, std::string_view what);

}  // namespace hone

#define HONE_CHECK(condition) \
  ((condition) ? void() : ::hone::CheckFailed(__FILE__, __LINE__, #condition))

#define HONE_UNREACHABLE() ::hone::CheckFailed(__FILE__, __LINE__, "unreachable")
