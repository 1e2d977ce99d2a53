#pragma once

#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "builder_worker/link/program.h"

namespace hone {

struct Library {
  std::string shared_object;  // libNAME.so
  std::string archive;        // libNAME.a
  std::string header;         // NAME.h
};

// Makes a library that needs no part of hone, with the kernels' code as it is. `notes` go in the
// header's opening comment. InvalidArgument if `name` cannot begin the names of C functions.
absl::StatusOr<Library> BuildLibrary(Program program, const std::string& name,
                                     std::string_view notes = {});

}  // namespace hone
