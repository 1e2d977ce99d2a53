#include "builder_worker/user/host_compiler.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include <cstdlib>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "common/base/status.h"
#include "common/base/text.h"
#include "common/files/files.h"
#include "common/host/child_process.h"
#include "llvm/Support/Program.h"

namespace hone {
namespace {

constexpr int64_t kMostWrittenBytes = 1 << 30;
constexpr size_t kReadOutputBytes = 1 << 20;
constexpr size_t kMostErrorLines = 8;
constexpr size_t kMostErrorBytes = 2000;

struct Ending {
  ExitStatus exit;
  std::string output;
};

absl::StatusOr<Ending> RunToEnd(ChildOptions options) {
  const Descriptor output(memfd_create("compiler-output", MFD_CLOEXEC));
  options.output = output.get();
  const auto child = ChildProcess::Start(options);
  if (!child.ok()) return absl::FailedPreconditionError(child.status().message());
  Ending ending{(*child)->Wait().value_or(ExitStatus{})};
  ending.output.resize(std::min<size_t>(lseek(output.get(), 0, SEEK_END), kReadOutputBytes));
  ending.output.resize(
      std::max<ssize_t>(pread(output.get(), ending.output.data(), ending.output.size(), 0), 0));
  return ending;
}

// Messages are in English whatever the builder's locale, and ccache has nowhere to write.
std::vector<std::string> CompilerEnvironment() {
  std::vector<std::string> variables = EnvironmentWithoutSecrets();
  std::erase_if(variables, [](const std::string& entry) { return entry.starts_with("TMPDIR="); });
  variables.insert(variables.end(), {"LC_ALL=C", "CCACHE_DISABLE=1"});
  return variables;
}

// Returns the last word of the form 12.2.0 in the first line that `--version` prints.
std::string VersionIn(const std::string& output) {
  std::string version = "of unknown version";
  for (const absl::string_view word :
       absl::StrSplit(output.substr(0, output.find('\n')), absl::ByAnyChar(" ()-"))) {
    if (std::ranges::count(word, '.') == 2 && absl::ascii_isdigit(word.front())) {
      version = std::string(word);
    }
  }
  return version;
}

// Returns the first errors, with the lines that say how the compiler came to them.
std::string ErrorsIn(const std::string& output) {
  std::vector<absl::string_view> lines;
  for (const absl::string_view line : absl::StrSplit(output, '\n', absl::SkipWhitespace())) {
    const auto has = [&](const char* text) { return absl::StrContains(line, text); };
    const bool is_noise = has("warning") || has(": In function") || has("compilation terminated") ||
                          has(" generated.") || (has(": note:") && !has("requested here"));
    if ((has("error") && !has(" generated.") && !has("treated as") && !has("-fmax-errors")) ||
        !is_noise) {
      lines.push_back(line);
    }
    if (lines.size() == kMostErrorLines) break;
  }
  return Abridged(ValidUtf8(absl::StrJoin(lines, "\n")), kMostErrorBytes);
}

}  // namespace

absl::StatusOr<HostCompiler> HostCompiler::Find(Language language) {
  const bool is_c = language == Language::kC;
  const char* variable = is_c ? "HONE_CC" : "HONE_CXX";
  std::vector<std::string> names = {"c++", "g++", "clang++"};
  if (is_c) names = {"cc", "gcc", "clang"};
  if (const char* chosen = std::getenv(variable); chosen && *chosen != '\0') names = {chosen};
  for (const std::string& name : names) {
    const llvm::ErrorOr<std::string> found = llvm::sys::findProgramByName(name);
    if (!found) continue;
    const std::string program = std::filesystem::absolute(*found);
    const absl::StatusOr<Ending> ending = RunToEnd({.program = program,
                                                    .arguments = {program, "--version"},
                                                    .environment = CompilerEnvironment()});
    if (!ending.ok() || ending->exit.code != 0 || ending->exit.signal != 0) continue;
    const bool is_clang = absl::StrContains(ending->output, "clang");
    return HostCompiler{program, is_clang,
                        (is_clang ? "clang " : "gcc ") + VersionIn(ending->output)};
  }
  return absl::FailedPreconditionError(absl::StrCat(
      "a ", LanguageName(language), " kernel needs GCC or Clang where the builder runs, and ",
      absl::StrJoin(names, ", "), " cannot be run there; install one, or name it in $", variable));
}

std::vector<std::string> HostCompiler::Installation() const {
  std::vector<std::string> paths = {"/etc/ld.so.cache", "/usr/local/include", program};
  std::error_code ignored;
  const std::filesystem::path own = std::filesystem::canonical(program, ignored);
  paths.push_back(own);
  std::vector<std::filesystem::path> prefixes = {"/", "/usr"};
  if (own.parent_path().filename() == "bin") prefixes.push_back(own.parent_path().parent_path());
  for (const std::filesystem::path& prefix : prefixes) {
    for (const char* folder :
         {"bin", "include", "lib", "lib64", "libexec", "x86_64-conda-linux-gnu"}) {
      paths.push_back(prefix / folder);
    }
  }
  return paths;
}

absl::Status HostCompiler::Run(std::vector<std::string> arguments,
                               const std::filesystem::path& folder, const Workspace& workspace,
                               const CompilerLimits& limits) const {
  arguments.insert(arguments.begin(), program);
  std::vector<std::string> environment = CompilerEnvironment();
  environment.push_back("TMPDIR=" + workspace.job().string());
  // The builder ends a build that takes too long. The limit on time here is for an orphan.
  HONE_ASSIGN_OR_RETURN(const Ending ending,
                        RunToEnd({.program = program,
                                  .arguments = std::move(arguments),
                                  .process_group = workspace.process_group(),
                                  .environment = std::move(environment),
                                  .folder = folder,
                                  .limits = {{RLIMIT_DATA, limits.memory_bytes},
                                             {RLIMIT_CPU, 2 * limits.seconds},
                                             {RLIMIT_FSIZE, kMostWrittenBytes},
                                             {RLIMIT_CORE, 0}}}));
  const auto& [exit, output] = ending;
  if (exit.code == 0 && exit.signal == 0) return absl::OkStatus();
  const auto says = [&](const char* text) { return absl::StrContains(ending.output, text); };
  if (says("out of memory") || says("memory exhausted")) {
    return absl::ResourceExhaustedError(absl::StrCat("the compiler needed more than ",
                                                     limits.memory_bytes >> 20, " MiB of memory"));
  }
  const std::string errors = ErrorsIn(absl::StrReplaceAll(output, {{folder.string() + "/", ""}}));
  if (exit.signal != 0 || says("internal compiler error") || says("PLEASE submit a bug report")) {
    return absl::AbortedError(absl::StrCat("the compiler crashed: ", errors));
  }
  return absl::InvalidArgumentError(errors.empty() ? "the compiler " + exit.Text() : errors);
}

}  // namespace hone
