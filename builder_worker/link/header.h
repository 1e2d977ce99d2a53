#pragma once

#include <string>
#include <string_view>

#include "builder_worker/link/program.h"

namespace hone {

// Returns whether `name` is spelled as a C identifier, in ASCII.
bool IsIdentifier(std::string_view name);

// Holds text for the header's comments.
struct HeaderNotes {
  std::string warning;  // It goes at the top.
  std::string details;  // It goes at the end, after the prototypes.
};

// Returns NAME.h, for C from C89 and for C++. `name` is an identifier. The tensors' names and the
// notes may be any text.
std::string LibraryHeader(const Program& program, std::string_view name, const HeaderNotes& notes);

}  // namespace hone
