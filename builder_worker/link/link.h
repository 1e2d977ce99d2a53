#pragma once

#include <map>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace hone {

struct LinkOptions {
  std::string soname;
  // The loader is to find undefined symbols in these libraries. They need not be on this host.
  std::vector<std::string> needed = {"libm.so.6", "libc.so.6"};
};

// Links x86-64 ELF objects into the bytes of a shared object that exports their visible symbols. A
// KernelObject's code, alone, gives what a runner loads. It uses no other program and no file.
// Calls may overlap.
absl::StatusOr<std::string> LinkSharedObject(std::span<const std::string_view> objects,
                                             const LinkOptions& options = {});

// Returns the libraries beyond libc and libm that an object from a user's source calls into: those
// of OpenMP, of C++ and of the compiler's own helpers.
std::vector<std::string> RuntimesNeededBy(std::string_view object);

// Returns the same object with all its definitions but `kept` made local, so that they cannot clash
// with those of a program that links it.
absl::StatusOr<std::string> WithOnlyGlobals(std::string_view object,
                                            const std::vector<std::string>& kept);

struct ArchiveMember {
  std::string name;
  std::string object;
};

// Returns the bytes of a static library, with its symbol index.
absl::StatusOr<std::string> MakeArchive(std::span<const ArchiveMember> members);

// Returns the same object, with the symbols that are keys of `names` renamed and hidden from other
// modules.
absl::StatusOr<std::string> WithPrivateSymbols(std::string_view object,
                                               const std::map<std::string, std::string>& names);

}  // namespace hone
