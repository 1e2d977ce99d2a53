#include "builder_worker/link/link.h"

#include <fcntl.h>
#include <sys/mman.h>

#include <cerrno>
#include <mutex>
#include <set>
#include <thread>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "common/base/status.h"
#include "common/host/descriptor.h"
#include "lld/Common/Driver.h"
#include "llvm/BinaryFormat/ELF.h"
#include "llvm/ObjCopy/ConfigManager.h"
#include "llvm/ObjCopy/ObjCopy.h"
#include "llvm/Object/ArchiveWriter.h"
#include "llvm/Object/ObjectFile.h"
#include "llvm/Support/CrashRecoveryContext.h"

LLD_HAS_DRIVER(elf)

namespace hone {
namespace {

std::mutex linker_mutex;  // lld keeps its state in globals.

std::string PathOf(const Descriptor& file) { return absl::StrCat("/proc/self/fd/", file.get()); }

absl::StatusOr<Descriptor> FileWith(std::string_view bytes) {
  Descriptor file(memfd_create("hone-link", MFD_CLOEXEC));
  if (!file.valid() || write(file.get(), bytes.data(), bytes.size()) != std::ssize(bytes)) {
    return absl::ErrnoToStatus(errno, "cannot hold an object for the linker");
  }
  return file;
}

absl::Status Failure(const char* doing, llvm::Error error) {
  return absl::InternalError(
      absl::StrCat("cannot ", doing, ": ", llvm::toString(std::move(error))));
}

// lld replaces a regular file by way of a temporary one beside it, so its output goes to a pipe.
absl::StatusOr<std::string> RunLinker(std::vector<std::string> arguments,
                                      std::span<const std::string_view> inputs) {
  std::vector<Descriptor> files;
  for (const std::string_view input : inputs) {
    HONE_ASSIGN_OR_RETURN(Descriptor file, FileWith(input));
    arguments.push_back(PathOf(files.emplace_back(std::move(file))));
  }
  int ends[2];
  if (pipe2(ends, O_CLOEXEC) != 0) return absl::ErrnoToStatus(errno, "cannot make a pipe");
  const Descriptor from_linker(ends[0]);
  Descriptor to_us(ends[1]);
  const std::string output_path = PathOf(to_us);
  std::vector<const char*> argv = {
      "ld.lld",           "-m", "elf_x86_64", "--threads=1", "--no-dependent-libraries", "-o",
      output_path.c_str()};
  for (const std::string& argument : arguments) argv.push_back(argument.c_str());

  std::string output;
  std::thread reader([&] {
    char chunk[1 << 16];
    for (ssize_t size = 0; (size = read(from_linker.get(), chunk, sizeof(chunk))) != 0;) {
      if (size > 0) output.append(chunk, size);
    }
  });
  std::string messages;
  llvm::raw_string_ostream stream(messages);
  // Without this, a fatal error in lld would end the process.
  llvm::CrashRecoveryContext::Enable();
  const lld::Result result = lld::lldMain(argv, stream, stream, {{lld::Gnu, &lld::elf::link}});
  llvm::CrashRecoveryContext::Disable();
  to_us = Descriptor();
  reader.join();
  if (result.retCode != 0) return absl::InternalError(absl::StrCat("cannot link: ", messages));
  return output;
}

absl::StatusOr<std::string> CopyObject(std::string_view object,
                                       const llvm::objcopy::ConfigManager& config) {
  auto binary = llvm::object::createBinary(llvm::MemoryBufferRef(object, "kernel"));
  if (!binary) return Failure("read the kernel's object", binary.takeError());
  std::string copy;
  llvm::raw_string_ostream stream(copy);
  if (llvm::Error error = llvm::objcopy::executeObjcopyOnBinary(config, **binary, stream)) {
    return Failure("change the kernel's symbols", std::move(error));
  }
  return copy;
}

void AddName(const std::string& name, llvm::objcopy::NameMatcher& matcher) {
  llvm::cantFail(matcher.addMatcher(llvm::objcopy::NameOrPattern::create(
      name, llvm::objcopy::MatchStyle::Literal, [](llvm::Error error) { return error; })));
}

// Returns the library that defines a symbol, going by its name, or null for libc and libm.
const char* RuntimeOf(llvm::StringRef name) {
  if (name.starts_with("__kmpc_")) return "libomp.so.5";
  if (name.starts_with("GOMP_") || name.starts_with("omp_")) return "libgomp.so.1";
  if (name.starts_with("_Z") || name.starts_with("__gxx_") || name == "__dynamic_cast" ||
      (name.starts_with("__cxa_") && name != "__cxa_atexit")) {
    return "libstdc++.so.6";
  }
  // The compiler's helpers are called like __mulsc3 and __divti3.
  const bool is_helper =
      name.starts_with("__") && name.count('_') == 2 && absl::ascii_isdigit(name.back());
  return is_helper || name.starts_with("_Unwind_") ? "libgcc_s.so.1" : nullptr;
}

}  // namespace

std::vector<std::string> RuntimesNeededBy(std::string_view object) {
  auto file = llvm::object::ObjectFile::createObjectFile({object, "kernel"});
  if (!file) {
    llvm::consumeError(file.takeError());  // The linker will say what is wrong with it.
    return {};
  }
  std::set<std::string> libraries;
  for (const llvm::object::SymbolRef& symbol : (*file)->symbols()) {
    const uint32_t flags = llvm::expectedToOptional(symbol.getFlags()).value_or(0);
    if ((flags & llvm::object::SymbolRef::SF_Undefined) == 0) continue;
    const char* library = RuntimeOf(llvm::expectedToOptional(symbol.getName()).value_or(""));
    if (library != nullptr) libraries.insert(library);
  }
  if (libraries.contains("libomp.so.5")) libraries.erase("libgomp.so.1");  // Both have omp_*.
  return {libraries.begin(), libraries.end()};
}

absl::StatusOr<std::string> WithOnlyGlobals(std::string_view object,
                                            const std::vector<std::string>& kept) {
  // A linker would drop an inline function's section if another object had one of the same name, so
  // the sections are first taken out of their groups.
  const std::scoped_lock lock(linker_mutex);
  HONE_ASSIGN_OR_RETURN(const std::string ungrouped,
                        RunLinker({"-r", "--force-group-allocation"}, {&object, 1}));
  llvm::objcopy::ConfigManager config;
  for (const std::string& name : kept) AddName(name, config.Common.SymbolsToKeepGlobal);
  return CopyObject(ungrouped, config);
}

absl::StatusOr<std::string> LinkSharedObject(std::span<const std::string_view> objects,
                                             const LinkOptions& options) {
  // An empty library with the right soname is enough for the linker to record a need.
  static std::map<std::string, std::string> stand_ins;
  const std::scoped_lock lock(linker_mutex);

  std::vector<std::string_view> inputs(objects.begin(), objects.end());
  for (const std::string& name : options.needed) {
    std::string& stand_in = stand_ins[name];
    if (stand_in.empty()) {
      const std::string_view nothing[] = {""};
      HONE_ASSIGN_OR_RETURN(stand_in,
                            RunLinker({"-shared", "-soname", name, "--format=binary"}, nothing));
    }
    inputs.emplace_back(stand_in);
  }
  std::vector<std::string> arguments = {"-shared", "-Bsymbolic", "--eh-frame-hdr",
                                        "--hash-style=gnu", "-znow"};
  if (!options.soname.empty()) arguments.push_back("-soname=" + options.soname);
  return RunLinker(std::move(arguments), inputs);
}

absl::StatusOr<std::string> MakeArchive(std::span<const ArchiveMember> members) {
  std::vector<llvm::NewArchiveMember> entries;
  for (const ArchiveMember& member : members) {
    entries.emplace_back(llvm::MemoryBufferRef(member.object, member.name));
  }
  auto archive = llvm::writeArchiveToBuffer(entries, llvm::SymtabWritingMode::NormalSymtab,
                                            llvm::object::Archive::K_GNU, /*Deterministic=*/true,
                                            /*Thin=*/false);
  if (!archive) return Failure("write the archive", archive.takeError());
  return (*archive)->getBuffer().str();
}

absl::StatusOr<std::string> WithPrivateSymbols(std::string_view object,
                                               const std::map<std::string, std::string>& names) {
  namespace objcopy = llvm::objcopy;
  objcopy::ConfigManager config;
  objcopy::NameMatcher renamed;
  for (const auto& [from, to] : names) {
    config.Common.SymbolsToRename[from] = to;
    AddName(from, renamed);
  }
  config.ELF.SymbolsToSetVisibility.emplace_back(std::move(renamed), llvm::ELF::STV_HIDDEN);

  return CopyObject(object, config);
}

}  // namespace hone
