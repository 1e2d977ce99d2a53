#include "builder_worker/user/c_kernel.h"

#include <algorithm>
#include <fstream>
#include <ranges>
#include <sstream>

#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "absl/strings/substitute.h"
#include "builder_worker/link/link.h"
#include "builder_worker/user/confinement.h"
#include "builder_worker/user/line_table.h"
#include "common/base/status.h"
#include "common/workload/directives.h"
#include "common/workload/source.h"

namespace hone {
namespace {

constexpr size_t kMostPreambles = 4;

// C turns `void*` into whatever pointers the function takes. In C++ the tensors' own types are
// tried first, so that a template can deduce them, and then pointers that convert to anything.
constexpr char kCallInCxx[] = R"(
struct hone_any_pointer {
  template <typename hone_type> operator hone_type*() const { return (hone_type*)hone_address; }
  const void* hone_address;
};
template <typename... hone_types> static auto hone_call(int, hone_types*... hone_all)
    -> decltype($0(hone_all...), void()) {$1$0(hone_all...); }
template <typename... hone_types> static void hone_call(long, hone_types*... hone_all) {$1$0(hone_any_pointer{hone_all}...); }
)";

// These are a kernel's two functions, as in common/kernel/abi.h.
constexpr char kEntryPoints[] = R"(
struct hone_arguments { void* const* hone_tensors; char* hone_constants; };
$0 __attribute__((visibility("default"))) void $1_prepare(const struct hone_arguments* hone_in) {
  $2
}
$0 __attribute__((visibility("default"))) void $1_run(const struct hone_arguments* hone_in) {
  $3
}
)";

// Returns whether some file of the kernel has a directive that passes `test`.
bool HasDirective(const KernelFiles& files, absl::FunctionRef<bool(const Directive&)> test) {
  const auto has = [&](const std::string& text) {
    return std::ranges::any_of(DirectivesOf(text), test);
  };
  return has(files.text) ||
         std::ranges::any_of(files.headers, [&](const auto& header) { return has(header.second); });
}

bool StartsThreads(const Directive& directive) {
  const std::string text = directive.text;
  return absl::StrContains(text, "omp.h") ||
         (absl::StrContains(text, "omp") && absl::StrContains(text, "parallel"));
}

// Returns the `#include <...>` lines with which a file starts.
std::string LeadingIncludes(const UserBuild& build) {
  const std::string& code = build.kernel().code;
  std::string lines;
  for (const Directive& directive : DirectivesOf(code)) {
    if (directive.follows_code || !directive.After({"include"}).starts_with('<')) break;
    absl::StrAppend(&lines, build.AtLine(Source{code}.LineAt(directive.begin)), directive.text);
  }
  return lines + "\n";
}

// GCC does not expand macros in `#pragma GCC unroll`, so the line becomes a macro's argument.
std::string WithExpandedUnrolling(std::string code) {
  const std::vector<Directive> directives = DirectivesOf(code);
  for (const Directive& each : std::views::reverse(directives)) {
    const std::string count(each.After({"pragma", "GCC", "unroll"}));
    if (count.empty()) continue;
    const std::string old = code.substr(each.begin, each.text.size());
    code.replace(
        each.begin, old.size(),
        "HONE_PRAGMA(GCC unroll " + count + ")" + std::string(std::ranges::count(old, '\n'), '\n'));
  }
  return code;
}

const char* ElementTypeInC(Type type) {
  switch (type) {
    case Type::kF32:
      return "float";
    case Type::kF64:
      return "double";
    case Type::kI8:
      return "signed char";
    case Type::kI16:
      return "short";
    case Type::kI32:
      return "int";
    case Type::kU32:
      return "unsigned";
    case Type::kI64:
      return "long";
    default:
      return SizeOf(type) == 2 ? "unsigned short" : "unsigned char";
  }
}

std::string CallOfEntry(const UserBuild& build) {
  const UserKernel& kernel = build.kernel();
  const bool is_cxx = kernel.files.language == Language::kCxx;
  std::string call = is_cxx ? "hone_call(0" : kernel.entry + "(";
  for (const TensorId id : kernel.arguments) {
    const auto offset = build.constant_offsets.find(id);
    absl::StrAppend(&call, call.ends_with('(') ? "(" : ", (",
                    is_cxx ? ElementTypeInC(build.workload.tensors[id].type) : "void", "*)",
                    offset == build.constant_offsets.end()
                        ? absl::StrCat("hone_in->hone_tensors[", id, "]")
                        : absl::StrCat("(hone_in->hone_constants + ", offset->second, ")"));
  }
  return build.AtLine(kernel.entry_line) + call + ");";
}

// Returns the user's code, followed by the functions through which hone calls it.
std::string WithEntryPoints(const UserBuild& build) {
  const UserKernel& kernel = build.kernel();
  const bool is_cxx = kernel.files.language == Language::kCxx;
  const char* linkage = is_cxx ? "extern \"C\"" : "";
  std::string text =
      absl::StrCat(build.AtLine(1), WithExpandedUnrolling(kernel.code), "\n\n#line 1 \"<call>\"\n");
  if (is_cxx) text += absl::Substitute(kCallInCxx, kernel.entry, build.AtLine(kernel.entry_line));
  std::string prepare;
  for (const auto& [id, offset] : build.constant_offsets) {
    absl::StrAppend(&prepare, "__builtin_memcpy(hone_in->hone_constants + ", offset,
                    ", hone_in->hone_tensors[", id, "], ", build.workload.tensors[id].bytes(),
                    ");");
  }
  std::string run = CallOfEntry(build);
  if (HasDirective(kernel.files, StartsThreads)) {
    // The kernel gets the threads that it was timed with, and the caller keeps its own setting.
    text += "#include <omp.h>\n";
    run = absl::StrCat("const int hone_before = omp_get_max_threads(); omp_set_num_threads(",
                       build.target.threads, ");", run, " omp_set_num_threads(hone_before);");
  }
  return text + absl::Substitute(kEntryPoints, linkage, build.symbol, prepare, run);
}

std::vector<std::string> FlagsFor(const HostCompiler& compiler, const UserBuild& build) {
  const Target& target = build.target;
  const bool is_cxx = build.kernel().files.language == Language::kCxx;
  // Every processor with these features has the rest of their level, such as POPCNT and LZCNT.
  const char* level = target.Has("avx512vl")                                          ? "-v4"
                      : target.Has("avx2") && target.Has("bmi2") && target.Has("fma") ? "-v3"
                      : target.Has("sse4.2")                                          ? "-v2"
                                                                                      : "";
  std::vector<std::string> flags = {is_cxx ? "-std=gnu++20" : "-std=gnu17",
                                    "-O3",
                                    "-fPIC",
                                    "-fvisibility=hidden",
                                    "-fno-math-errno",
                                    absl::StrCat("-march=x86-64", level)};
  for (const std::string& feature : target.features) flags.push_back("-m" + feature);
  flags.emplace_back(HasDirective(build.kernel().files, StartsThreads) ? "-fopenmp"
                                                                       : "-fopenmp-simd");
  if (target.math != Math::kIeee) {
    flags.insert(flags.end(), {"-fassociative-math", "-freciprocal-math", "-fno-signed-zeros",
                               "-fno-trapping-math"});
  }
  if (!is_cxx)
    flags.insert(flags.end(), {"-Werror=implicit-function-declaration", "-Werror=int-conversion"});
  if (compiler.is_clang) {
    flags.insert(flags.end(), {"-gline-tables-only", "-ferror-limit=3", "-fno-caret-diagnostics"});
  } else {
    flags.insert(flags.end(), {"-g1", "-fmax-errors=3", "-fno-diagnostics-show-caret", "-pipe"});
  }
  // Without this, the workspace's random name would be part of the code.
  flags.push_back("-ffile-prefix-map=" + build.workspace.root().string() + "=.");
  return flags;
}

}  // namespace

CKernelCompiler::Preamble& CKernelCompiler::PreambleFor(const std::string& identity,
                                                        const Workspace& workspace) {
  if (const auto found = std::ranges::find(preambles_, identity, &Preamble::identity);
      found != preambles_.end()) {
    preambles_.splice(preambles_.begin(), preambles_, found);
    return *found;
  }
  if (preambles_.size() == kMostPreambles) {
    std::error_code ignored;
    std::filesystem::remove_all(preambles_.back().folder, ignored);
    preambles_.pop_back();
  }
  return preambles_.emplace_front(
      Preamble{identity, workspace.root() / absl::StrCat("headers", ++preambles_made_)});
}

absl::StatusOr<std::string> CKernelCompiler::Translate(const UserBuild& build,
                                                       const std::vector<std::string>& more) {
  const Workspace& workspace = build.workspace;
  const Language language = build.kernel().files.language;
  if (!compilers_.contains(language)) {
    HONE_ASSIGN_OR_RETURN(HostCompiler found, HostCompiler::Find(language));
    compilers_[language] = std::move(found);
  }
  const HostCompiler& compiler = compilers_.at(language);
  const std::string kind = language == Language::kC ? "c" : "c++";
  const std::vector<std::string> flags = FlagsFor(compiler, build);
  const std::string includes = LeadingIncludes(build);
  Preamble& preamble = PreambleFor(kind + absl::StrJoin(flags, " ") + includes, workspace);
  const std::string header = preamble.folder / "system.h";
  if (++preamble.uses == 1) HONE_RETURN_IF_ERROR(WriteScratchFile(header, includes));

  HONE_ASSIGN_OR_RETURN(const std::filesystem::path folder,
                        workspace.StartJob(build.kernel().files));
  const auto run = [&](std::vector<std::string> arguments, const std::filesystem::path& writable) {
    arguments.insert(arguments.begin(), flags.begin(), flags.end());
    FileAccess access{compiler.Installation(), {workspace.job(), writable, "/dev/null"}};
    access.readable.push_back(preamble.folder);
    return RunConfined(access, build.limits.is_trusted, [&] {
      return compiler.Run(std::move(arguments), folder, workspace, build.limits);
    });
  };
  // The compiler finds this file by its name. Without it, the headers are simply read again.
  if (preamble.uses == 2 && includes != "\n") {
    run({"-x", kind + "-header", header, "-o", header + ".gch"}, preamble.folder).IgnoreError();
  }
  const std::string output = workspace.job() / "output";
  const std::string source = ".main";
  HONE_RETURN_IF_ERROR(WriteScratchFile(
      folder / source, absl::StrCat("#define HONE_PRAGMA(hone_text) HONE_EXPANDED(hone_text)\n"
                                    "#define HONE_EXPANDED(hone_text) _Pragma(#hone_text)\n",
                                    build.macros, WithEntryPoints(build))));
  std::vector<std::string> arguments = {"-include", header, "-x", kind, source, "-o", output};
  arguments.insert(arguments.end(), more.begin(), more.end());
  HONE_RETURN_IF_ERROR(run(std::move(arguments), workspace.job()));
  std::ostringstream contents;
  contents << std::ifstream(output).rdbuf();
  return contents.str();
}

absl::Status CKernelCompiler::Compile(const UserBuild& build, v1::Kernel& kernel) {
  HONE_ASSIGN_OR_RETURN(const std::string whole, Translate(build, {"-c"}));
  // The object is the user's work too, so what reads it is confined like the compiler.
  return RunConfined({}, build.limits.is_trusted, [&]() -> absl::Status {
    HONE_ASSIGN_OR_RETURN(
        *kernel.mutable_object(),
        WithOnlyGlobals(whole, {build.symbol + "_prepare", build.symbol + "_run"}));
    const std::string_view objects[] = {kernel.object()};
    LinkOptions options;
    for (const std::string& library : RuntimesNeededBy(kernel.object())) {
      options.needed.push_back(library);
      if (absl::StrContains(library, "omp.")) kernel.set_openmp_runtime(library);
    }
    HONE_ASSIGN_OR_RETURN(*kernel.mutable_shared_object(), LinkSharedObject(objects, options));
    for (v1::Kernel::Line& line : LineTableOf(kernel.shared_object(), build.kernel().files)) {
      *kernel.add_lines() = std::move(line);
    }
    return absl::OkStatus();
  });
}

absl::StatusOr<std::string> CKernelCompiler::Assembly(const UserBuild& build) {
  return Translate(build, {"-S", "-g0"});
}

}  // namespace hone
