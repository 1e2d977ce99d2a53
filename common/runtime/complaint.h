#pragma once

#include <cstdarg>
#include <cstdio>

namespace hone {

// Why something failed, in code that may use libc alone and allocate nothing.
struct Complaint {
  // Returns false, which is what a function that takes a Complaint returns when it fails.
  [[gnu::format(printf, 2, 3)]] bool Say(const char* format, ...) {
    va_list values;
    va_start(values, format);
    std::vsnprintf(text, sizeof(text), format, values);
    va_end(values);
    return false;
  }

  char text[1024];
};

}  // namespace hone
