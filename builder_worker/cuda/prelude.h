#pragma once

#include <string>
#include <string_view>

namespace hone::cuda {

// What generated kernels start with: the language's types, its casts, and the operations that C++
// lacks. All inline PTX and every access to memory, `instructions` included, are seen by a CUDA
// compiler only. Any other compiles the rest as plain C++, once it is given functions of the same
// names.
std::string Prelude(std::string_view instructions);

}  // namespace hone::cuda
