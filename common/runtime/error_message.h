#pragma once

#include <cstdarg>
#include <cstdio>

namespace hone {

// Holds an error message, for code that may use libc alone and allocate nothing.
struct ErrorMessage {
  // Sets the message and returns false, so that a failing function can return the result.
  [[gnu::format(printf, 2, 3)]] bool Set(const char* format, ...) {
    va_list values;
    va_start(values, format);
    std::vsnprintf(text, sizeof(text), format, values);
    va_end(values);
    return false;
  }

  char text[1024];
};

}  // namespace hone
