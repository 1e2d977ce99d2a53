#pragma once

#include <string>
#include <string_view>

#include "builder_worker/link/program.h"

namespace hone {

// Whether `name` is spelled as a C identifier, in ASCII.
bool IsIdentifier(std::string_view name);

// NAME.h, for C from C89 and for C++. `name` is an identifier. The tensors' names and `notes`,
// which go in the opening comment, may be any text.
std::string LibraryHeader(const Program& program, std::string_view name, std::string_view notes);

}  // namespace hone
