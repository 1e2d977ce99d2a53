#include "tests/support/cuda_emulation.h"

#include <dlfcn.h>
#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <mutex>
#include <regex>
#include <set>
#include <sstream>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "common/base/status.h"
#include "tests/support/cuda_block.h"

namespace hone {
namespace {

std::mutex one_at_a_time;

// The first word after each `__global__ void`, and after any bounds.
std::vector<std::string> KernelsIn(const std::string& source) {
  const std::vector<std::string> words =
      absl::StrSplit(source, absl::ByAnyChar(" \n(),"), absl::SkipEmpty());
  std::vector<std::string> names;
  bool wanted = false;
  for (const std::string& word : words) {
    if (word == "__global__") {
      wanted = true;
    } else if (wanted && word != "void" && word != "__launch_bounds__" && word[0] > '9') {
      names.push_back(word);
      wanted = false;
    }
  }
  return names;
}

std::string EntryName(const std::string& kernel) { return kernel + "_emulated"; }

bool IsOfUser(const std::string& source) { return source.starts_with("#define HONE_ENTRY "); }

std::string EntryPoint(const std::string& name, const std::string& function) {
  return absl::StrFormat(
      "extern \"C\" void %s(hone::emulation::Machine* hone_m, void* const* hone_p) {"
      " machine = hone_m; call_with(%s, hone_p); }\n",
      EntryName(name), function);
}

absl::StatusOr<emulation::Entry> EntryOf(void* library, const std::string& kernel) {
  void* entry = dlsym(library, EntryName(kernel).c_str());
  if (entry == nullptr) return absl::NotFoundError("the module has no kernel " + kernel);
  return reinterpret_cast<emulation::Entry>(entry);
}

// Returns a user's own kernel as the host's compiler can take it.
std::string ForHost(std::string source) {
  source =
      std::regex_replace(source, std::regex(R"(# *include *[<"](cuda|device_)\w*\.h[>"])"), "");
  source = std::regex_replace(source, std::regex(R"(extern\s+__shared__([^;]*?)(\w+)\s*\[\s*\])"),
                              "$1 (&$2)[] = *(decltype(&$2))hone_dynamic_shared");
  std::string entries = EntryPoint("hone_entry", "HONE_ENTRY");
  for (const std::string& kernel : KernelsIn(source)) {
    if (kernel.starts_with("hone_copy_")) entries += EntryPoint(kernel, kernel);
  }
  return source + entries;
}

// Leaves kernels.so in the folder.
absl::Status CompileIn(const std::string& folder, const std::string& text) {
  const char* stand_ins = IsOfUser(text) ? "cuda_user_stand_ins.inc" : "cuda_stand_ins.inc";
  std::ofstream(folder + "/kernels.cc") << text;
  const std::string command = absl::StrFormat(
      "cd '%s' && '%s' -std=c++17 -w -O0 -pipe -shared -fPIC -fno-exceptions -fno-stack-protector "
      "-fno-asynchronous-unwind-tables -nostdlib -include '%s/%s' kernels.cc -o kernels.so "
      "-Wl,-Bsymbolic -lm -lc -lgcc >log 2>&1",
      folder, HONE_HOST_CXX, HONE_STAND_INS, stand_ins);
  if (std::system(command.c_str()) == 0) return absl::OkStatus();
  std::ostringstream log;
  log << std::ifstream(folder + "/log").rdbuf();
  return absl::InternalError("the host's compiler refuses the kernel: " +
                             log.str().substr(0, 4000));
}

}  // namespace

absl::StatusOr<std::unique_ptr<EmulatedModule>> EmulatedModule::Compile(
    std::span<const std::string> sources) {
  std::string text;
  for (const std::string& source : std::set(sources.begin(), sources.end())) {
    if (IsOfUser(source)) {
      text = ForHost(source);
      break;
    }
    absl::StrAppend(&text, "namespace source", text.size(), " {\n", source, "\n");
    for (const std::string& kernel : KernelsIn(source)) text += EntryPoint(kernel, kernel);
    text += "}\n";
  }
  const char* cache = std::getenv("HONE_EMULATION_CACHE");
  const std::string parent =
      cache != nullptr ? cache : std::filesystem::temp_directory_path().string();
  std::string folder = parent + "/hone-emulation-XXXXXX";
  if (mkdtemp(folder.data()) == nullptr) return absl::InternalError("cannot make " + folder);
  const absl::Cleanup remove = [&] { std::filesystem::remove_all(folder); };
  const std::string file =
      absl::StrCat(cache != nullptr ? parent : folder, "/", std::hash<std::string>()(text), ".so");
  if (!std::filesystem::exists(file)) {
    HONE_RETURN_IF_ERROR(CompileIn(folder, text));
    std::filesystem::rename(folder + "/kernels.so", file);
  }
  void* library = dlopen(file.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) return absl::InternalError(dlerror());
  return std::unique_ptr<EmulatedModule>(new EmulatedModule(library));
}

EmulatedModule::~EmulatedModule() { dlclose(library_); }

bool EmulatedModule::Has(const std::string& name) const { return EntryOf(library_, name).ok(); }

absl::Status EmulatedModule::Launch(const std::string& name, const uint32_t* grid,
                                    const uint32_t* block, int64_t shared_bytes,
                                    std::span<void* const> pointers,
                                    std::span<const int64_t> sizes) const {
  const std::lock_guard lock(one_at_a_time);
  HONE_ASSIGN_OR_RETURN(const emulation::Entry entry, EntryOf(library_, name));
  return emulation::RunBlocks({entry,
                               {grid[0], grid[1], grid[2]},
                               {block[0], block[1], block[2]},
                               shared_bytes,
                               pointers,
                               sizes});
}

absl::StatusOr<emulation::AccessCounts> EmulatedModule::Count(const std::string& name,
                                                              uint32_t blocks, uint32_t threads,
                                                              int64_t shared_bytes,
                                                              std::span<void* const> pointers,
                                                              int64_t sample) const {
  const std::lock_guard lock(one_at_a_time);
  HONE_ASSIGN_OR_RETURN(const emulation::Entry entry, EntryOf(library_, name));
  return emulation::CountBlocks({entry, {blocks, 1, 1}, {threads, 1, 1}, shared_bytes, pointers},
                                sample);
}

}  // namespace hone
