#pragma once

#include <string>
#include <string_view>

namespace hone::cuda {

// Returns the source that every generated kernel starts with: the language's types, its casts, the
// operations that C++ lacks, and `instructions`. Those instructions, all other inline PTX and every
// access to memory are visible only to a CUDA compiler. Any other compiler takes the rest as plain
// C++, once it is given functions of the same names.
std::string Prelude(std::string_view instructions);

}  // namespace hone::cuda
