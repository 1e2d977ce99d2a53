#include "builder_worker/link/library.h"

#include <dlfcn.h>
#include <gnu/lib-names.h>

#include <map>
#include <set>
#include <utility>
#include <vector>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "builder_worker/link/entry_points.h"
#include "builder_worker/link/header.h"
#include "builder_worker/link/link.h"
#include "builder_worker/runtime/embedded.h"
#include "common/base/status.h"
#include "common/kernel/cuda_image.h"

namespace hone {
namespace {

constexpr size_t kLongestName = 200;  // This leaves room within a file name's 255 bytes.

absl::Status CheckName(const std::string& name) {
  if (name.size() > kLongestName) {
    return absl::InvalidArgumentError(absl::StrCat("a library's name has at most ", kLongestName,
                                                   " characters, and this has ", name.size()));
  }
  if (!IsIdentifier(name)) {
    return absl::InvalidArgumentError(
        absl::StrCat("'", absl::Utf8SafeCEscape(name),
                     "' cannot name a library: it must be a C identifier, of letters, digits and "
                     "underscores, that does not start with a digit"));
  }
  static void* const kLibc = dlopen(LIBC_SO, RTLD_LAZY);
  for (const char* suffix : {"_create", "_run", "_destroy", "_error"}) {
    if (dlsym(kLibc, (name + suffix).c_str()) != nullptr) {
      return absl::InvalidArgumentError(
          absl::StrCat("'", name, "' cannot name a library: the C library already has a function ",
                       name, suffix));
    }
  }
  return absl::OkStatus();
}

absl::Status CheckGpuKernels(const Program& program) {
  const Target* first = nullptr;
  for (const auto& [kernel, target] : program.kernels) {
    if (target.device != Device::kCuda) continue;
    if (CudaImage::From(kernel.code) == nullptr) {
      return absl::InvalidArgumentError("a CUDA kernel is damaged, or from another release");
    }
    if (first == nullptr) first = &target;
    if (target.model != first->model || target.emulated != first->emulated) {
      return absl::InvalidArgumentError(
          absl::StrCat("a library runs on one GPU, and this has kernels for both ",
                       TargetText(*first), " and ", TargetText(target)));
    }
  }
  return absl::OkStatus();
}

// Renames each distinct kernel's symbols after this library. Otherwise two libraries from different
// releases could hold different code, with different needs for scratch, under one symbol.
absl::StatusOr<std::vector<ArchiveMember>> AdoptKernels(Program& program, const std::string& name) {
  std::vector<ArchiveMember> members;
  std::map<std::string, std::string> adopted;
  for (auto& [kernel, target] : program.kernels) {
    if (target.device != Device::kCpu) continue;
    const auto [entry, is_new] =
        adopted.try_emplace(kernel.symbol, absl::StrCat(name, ".kernel", members.size()));
    const auto& [from, to] = *entry;
    kernel.symbol = to;
    if (!is_new) continue;
    HONE_ASSIGN_OR_RETURN(std::string object,
                          WithPrivateSymbols(kernel.code, {{from + "_prepare", to + "_prepare"},
                                                           {from + "_run", to + "_run"}}));
    members.push_back({to + ".o", std::move(object)});
  }
  return members;
}

}  // namespace

absl::StatusOr<Library> BuildLibrary(Program program, const std::string& name, HeaderNotes notes) {
  HONE_RETURN_IF_ERROR(CheckName(name));
  HONE_RETURN_IF_ERROR(CheckGpuKernels(program));
  HONE_ASSIGN_OR_RETURN(std::vector<ArchiveMember> members, AdoptKernels(program, name));
  HONE_ASSIGN_OR_RETURN(std::string entry_points, CompileEntryPoints(program, name));
  std::set<std::string> runtimes;
  for (const ArchiveMember& member : members) {
    for (std::string& runtime : RuntimesNeededBy(member.object))
      runtimes.insert(std::move(runtime));
  }
  if (!runtimes.empty()) notes.details += "\nit also needs: " + absl::StrJoin(runtimes, ", ");
  members.push_back({name + ".o", std::move(entry_points)});
  members.push_back({"hone.runtime.o", std::string(RuntimeObject())});
  LinkOptions options = {.soname = "lib" + name + ".so"};
  // This and libdl are parts of libc only since glibc 2.34.
  options.needed.emplace_back("libpthread.so.0");
  options.needed.insert(options.needed.end(), runtimes.begin(), runtimes.end());
  if (program.Uses(Device::kCuda)) {
    members.push_back({"hone.gpu_runtime.o", std::string(GpuRuntimeObject())});
    options.needed.emplace_back("libdl.so.2");
  }

  std::vector<std::string_view> objects;
  objects.reserve(members.size());
  for (const ArchiveMember& member : members) objects.emplace_back(member.object);

  Library library = {.header = LibraryHeader(program, name, notes)};
  HONE_ASSIGN_OR_RETURN(library.shared_object, LinkSharedObject(objects, options));
  HONE_ASSIGN_OR_RETURN(library.archive, MakeArchive(members));
  return library;
}

}  // namespace hone
