#include "builder_worker/cuda/nvrtc.h"

#include <dlfcn.h>
#include <glob.h>

#include <cstdlib>
#include <filesystem>
#include <optional>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "common/base/status.h"

namespace hone::cuda {
namespace {

// These repeat the part of nvrtc.h that is used here.
using Handle = struct OpaqueProgram*;
constexpr int kSuccess = 0;
constexpr int kInvalidOption = 5;
constexpr int kBuiltinsFailure = 7;

constexpr int kFirstVersionWithCache = 12090;

struct Getter {
  int (*size)(Handle, size_t*);
  int (*copy)(Handle, char*);

  absl::StatusOr<std::string> Bytes(Handle program) const {
    size_t count = 0;
    if (size(program, &count) == kSuccess) {
      std::string bytes(count, '\0');
      if (copy(program, bytes.data()) == kSuccess) return bytes;
    }
    return absl::InternalError("NVRTC does not hand over its output");
  }

  absl::StatusOr<std::string> Text(Handle program) const {
    HONE_ASSIGN_OR_RETURN(std::string text, Bytes(program));
    if (text.ends_with('\0')) text.pop_back();
    return text;
  }
};

struct Nvrtc {
  const char* (*error_text)(int);
  int (*version)(int* major, int* minor);
  int (*count_architectures)(int*);
  int (*list_architectures)(int*);
  int (*create)(Handle*, const char* source, const char* name, int header_count,
                const char* const* headers, const char* const* header_names);
  int (*destroy)(Handle*);
  int (*compile)(Handle, int option_count, const char* const* options);
  int (*add_name)(Handle, const char* expression);
  int (*lowered_name)(Handle, const char* expression, const char** symbol);
  Getter log;
  Getter ptx;
  Getter cubin;
};

// NVRTC opens its builtins by their bare name when it compiles, and the one from PyPI has no run
// path to find them by. If they are loaded already, the name matches wherever they lie.
absl::Status LoadBuiltins(const Nvrtc& nvrtc) {
  int major = 0;
  int minor = 0;
  nvrtc.version(&major, &minor);
  Dl_info library = {};
  dladdr(reinterpret_cast<void*>(nvrtc.version), &library);
  const std::filesystem::path path = library.dli_fname;
  const bool is_alternative = path.filename().string().starts_with("libnvrtc.alt.");
  const std::string name =
      absl::StrCat("libnvrtc-builtins", is_alternative ? ".alt" : "", ".so.", major, ".", minor);
  std::error_code ignored;
  for (const auto& file : {path, std::filesystem::canonical(path, ignored)}) {
    if (dlopen((file.parent_path() / name).c_str(), RTLD_NOW) != nullptr) return absl::OkStatus();
  }
  // They may lie elsewhere or be linked in, which only compiling can tell.
  Handle program = nullptr;
  nvrtc.create(&program, "", "empty.cu", 0, nullptr, nullptr);
  const char* no_cache = "--no-cache";
  const int options = (1000 * major) + (10 * minor) >= kFirstVersionWithCache ? 1 : 0;
  const int result = nvrtc.compile(program, options, &no_cache);
  nvrtc.destroy(&program);
  if (result != kBuiltinsFailure) return absl::OkStatus();
  return absl::NotFoundError(absl::StrCat(path.string(), " has no ", name, " beside it"));
}

absl::StatusOr<Nvrtc> Load(const char* path) {
  void* library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) return absl::NotFoundError(dlerror());
  absl::Status status;
  const auto find = [&]<typename Function>(Function& function, const char* name) {
    function = reinterpret_cast<Function>(dlsym(library, name));
    if (function == nullptr) status.Update(absl::NotFoundError(dlerror()));
  };
  Nvrtc nvrtc{};
  find(nvrtc.error_text, "nvrtcGetErrorString");
  find(nvrtc.version, "nvrtcVersion");
  find(nvrtc.count_architectures, "nvrtcGetNumSupportedArchs");
  find(nvrtc.list_architectures, "nvrtcGetSupportedArchs");
  find(nvrtc.create, "nvrtcCreateProgram");
  find(nvrtc.destroy, "nvrtcDestroyProgram");
  find(nvrtc.compile, "nvrtcCompileProgram");
  find(nvrtc.add_name, "nvrtcAddNameExpression");
  find(nvrtc.lowered_name, "nvrtcGetLoweredName");
  find(nvrtc.log.size, "nvrtcGetProgramLogSize");
  find(nvrtc.log.copy, "nvrtcGetProgramLog");
  find(nvrtc.ptx.size, "nvrtcGetPTXSize");
  find(nvrtc.ptx.copy, "nvrtcGetPTX");
  find(nvrtc.cubin.size, "nvrtcGetCUBINSize");
  find(nvrtc.cubin.copy, "nvrtcGetCUBIN");
  HONE_RETURN_IF_ERROR(status);
  HONE_RETURN_IF_ERROR(LoadBuiltins(nvrtc));
  return nvrtc;
}

// Returns the folders in a variable such as PATH.
std::vector<std::string> FoldersIn(const char* variable) {
  const char* value = std::getenv(variable);
  return absl::StrSplit(value != nullptr ? value : "", ':', absl::SkipEmpty());
}

// Returns the copies of NVRTC that a CUDA toolkit or pip has installed, the preferred ones first.
std::vector<std::string> FindInstalledCopies() {
  std::vector<std::string> paths;
  const auto search = [&](std::string_view folder, const std::string& pattern) {
    std::string escaped;
    for (const char c : folder) escaped += c == '/' ? "/" : std::string{'\\', c};
    glob_t found = {};
    glob((escaped + pattern + "/libnvrtc.so.{13,12}").c_str(), GLOB_BRACE, nullptr, &found);
    paths.insert(paths.end(), found.gl_pathv, found.gl_pathv + found.gl_pathc);
    globfree(&found);
  };
  const std::string in_toolkit = "/{lib64,lib,targets/x86_64-linux/lib}";
  const std::string in_packages = "/nvidia/{cu13,cuda_nvrtc}/lib";  // PyTorch brings these.
  const std::string in_python = "/lib{,64}/python3*/{site,dist}-packages" + in_packages;
  // The Python wheel has the programs in hone/bin, and so two folders below the packages.
  std::error_code no_proc;
  const std::filesystem::path program = std::filesystem::read_symlink("/proc/self/exe", no_proc);
  search(program.parent_path().string(), "/../.." + in_packages);
  for (const char* variable : {"CUDA_HOME", "CUDA_PATH", "VIRTUAL_ENV", "CONDA_PREFIX"}) {
    for (const std::string& prefix : FoldersIn(variable)) {
      search(prefix, in_toolkit);
      search(prefix, in_python);
    }
  }
  for (const std::string& folder : FoldersIn("PYTHONPATH")) search(folder, in_packages);
  for (const std::string& bin : FoldersIn("PATH")) {
    if (bin.starts_with('/')) search(bin, "/.." + in_python);
  }
  for (const std::string& home : FoldersIn("HOME")) search(home, "/.local" + in_python);
  search("/usr/local/cuda", in_toolkit);
  return paths;
}

// The library is never closed, so opening it again costs little.
absl::StatusOr<Nvrtc> Load() {
  std::vector<std::string> reasons;
  const auto first_of = [&](const std::vector<std::string>& paths) -> std::optional<Nvrtc> {
    for (const std::string& path : paths) {
      const absl::StatusOr<Nvrtc> nvrtc = Load(path.c_str());
      if (nvrtc.ok()) return *nvrtc;
      reasons.emplace_back(nvrtc.status().message());
    }
    return std::nullopt;
  };
  std::optional<Nvrtc> nvrtc;
  if (const char* path = std::getenv("HONE_NVRTC"); path && *path != '\0') {
    nvrtc = first_of({path});
  } else {
    nvrtc = first_of({"libnvrtc.so.13", "libnvrtc.so.12"});
    if (!nvrtc) nvrtc = first_of(FindInstalledCopies());
  }
  if (nvrtc) return *nvrtc;
  return absl::FailedPreconditionError(absl::StrCat(
      "compiling for CUDA needs NVRTC, from CUDA 12 or 13; where the builder runs, 'pip install "
      "nvidia-cuda-nvrtc', or set CUDA_HOME to a toolkit or HONE_NVRTC to a libnvrtc.so (",
      absl::StrJoin(reasons, "; "), ")"));
}

// A toolkit has its headers beside its libraries. Python's packages have them there too, or for
// CUDA 12 in packages of their own.
std::vector<std::string> IncludeFolders(const Nvrtc& nvrtc) {
  Dl_info library = {};
  dladdr(reinterpret_cast<void*>(nvrtc.version), &library);
  std::error_code error;
  const std::filesystem::path prefix =
      std::filesystem::canonical(library.dli_fname, error).parent_path().parent_path();
  std::vector<std::filesystem::path> folders = {prefix / "include",
                                                prefix / "../cuda_runtime/include"};
  for (const std::string& toolkit : FoldersIn("CUDA_HOME"))
    folders.emplace_back(toolkit + "/include");
  folders.emplace_back("/usr/local/cuda/include");
  for (const std::filesystem::path& folder : folders) {
    if (!std::filesystem::exists(folder / "cuda_fp16.h", error)) continue;
    return {folder, folder / "cccl", folder / "../../cuda_cccl/include",
            folder / "../../cuda_nvcc/include"};
  }
  return {};
}

// Reads lines such as
//   ptxas info    : Function properties for NAME
//       0 bytes stack frame, 8 bytes spill stores, 8 bytes spill loads
//   ptxas info    : Used 168 registers, used 1 barriers
std::map<std::string, Resources> ReadResources(const std::string& log) {
  std::map<std::string, Resources> functions;
  const std::vector<std::string> words =
      absl::StrSplit(log, absl::ByAnyChar(" ,\n"), absl::SkipEmpty());
  Resources unnamed;
  Resources* function = &unnamed;
  for (size_t i = 0; i + 3 < words.size(); ++i) {
    int number = 0;
    if (words[i] == "properties" && words[i + 1] == "for") function = &functions[words[i + 2]];
    if (!absl::SimpleAtoi(words[i], &number)) continue;
    if (words[i + 1] == "registers") function->registers = number;
    if (words[i + 2] == "spill" && words[i + 3] == "stores") function->spilled_bytes = number;
  }
  return functions;
}

}  // namespace

absl::StatusOr<NvrtcInfo> DescribeNvrtc() {
  HONE_ASSIGN_OR_RETURN(const Nvrtc nvrtc, Load());
  int major = 0;
  int minor = 0;
  int count = 0;
  if (nvrtc.version(&major, &minor) == kSuccess && nvrtc.count_architectures(&count) == kSuccess) {
    NvrtcInfo info{1000 * major + 10 * minor, std::vector<int>(count), IncludeFolders(nvrtc)};
    if (nvrtc.list_architectures(info.compute_capabilities.data()) == kSuccess) return info;
  }
  return absl::FailedPreconditionError("NVRTC does not say what version it is");
}

absl::StatusOr<Compiled> CompileSource(const std::string& source, const Target& target,
                                       const SourceOptions& more) {
  HONE_ASSIGN_OR_RETURN(const Nvrtc nvrtc, Load());
  Handle program = nullptr;
  int result = nvrtc.create(&program, source.c_str(), "kernel.cu", 0, nullptr, nullptr);
  if (result != kSuccess) return absl::InternalError(nvrtc.error_text(result));
  const absl::Cleanup destroy = [&] { nvrtc.destroy(&program); };

  // By default NVRTC keeps subnormals, and rounds quotients and roots correctly.
  const std::string architecture = "--gpu-architecture=" + target.model;
  std::vector<const char*> options = {architecture.c_str(), "--std=c++17", "--disable-warnings",
                                      "--ptxas-options=-v"};
  // NVRTC's cache would start the driver on a builder, and fill the disk with candidates.
  HONE_ASSIGN_OR_RETURN(const NvrtcInfo info, DescribeNvrtc());
  if (info.version >= kFirstVersionWithCache) options.push_back("--no-cache");
  for (const std::string& flag : more.flags) options.push_back(flag.c_str());
  if (!more.entry.empty()) nvrtc.add_name(program, more.entry.c_str());
  HONE_RETURN_IF_ERROR(more.around_compile([&] {
    result = nvrtc.compile(program, static_cast<int>(options.size()), options.data());
    return absl::OkStatus();
  }));
  HONE_ASSIGN_OR_RETURN(std::string log, nvrtc.log.Text(program));
  if (result != kSuccess) {
    absl::StripTrailingAsciiWhitespace(&log);
    if (result == kInvalidOption) {
      return absl::FailedPreconditionError(
          absl::StrCat("this version of NVRTC cannot compile for ", target.model, ": ", log));
    }
    if (result == kBuiltinsFailure) {
      return absl::FailedPreconditionError("NVRTC's installation is broken: " + log);
    }
    return absl::InternalError(absl::StrCat(nvrtc.error_text(result), ": ", log));
  }
  Compiled compiled{.functions = ReadResources(log)};
  if (const char* symbol = nullptr;
      nvrtc.lowered_name(program, more.entry.c_str(), &symbol) == kSuccess) {
    compiled.entry = symbol;
  }
  HONE_ASSIGN_OR_RETURN(compiled.ptx, nvrtc.ptx.Text(program));
  HONE_ASSIGN_OR_RETURN(compiled.cubin, nvrtc.cubin.Bytes(program));
  return compiled;
}

}  // namespace hone::cuda
