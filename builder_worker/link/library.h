#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "builder_worker/link/header.h"
#include "builder_worker/link/program.h"

namespace hone {

struct Library {
  std::string shared_object;  // libNAME.so
  std::string archive;        // libNAME.a
  std::string header;         // NAME.h
};

// Makes a library that needs no part of hone, with the kernels' code as it is. Returns
// InvalidArgument if `name` cannot begin the names of C functions.
absl::StatusOr<Library> BuildLibrary(Program program, const std::string& name,
                                     HeaderNotes notes = {});

}  // namespace hone
