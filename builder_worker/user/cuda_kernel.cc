#include "builder_worker/user/cuda_kernel.h"

#include <algorithm>
#include <set>

#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/strings/substitute.h"
#include "builder_worker/cuda/nvrtc.h"
#include "builder_worker/user/confinement.h"
#include "common/base/arithmetic.h"
#include "common/base/status.h"
#include "common/base/text.h"
#include "common/files/files.h"
#include "common/kernel/write.h"
#include "common/workload/directives.h"

namespace hone {
namespace {

constexpr int kCopyThreads = 256;
constexpr int64_t kMostCopyBlocks = 1024;
constexpr size_t kMostCudaErrorLines = 6;
constexpr size_t kMostCudaErrorBytes = 2000;
constexpr size_t kMostInlinedBytes = 16 << 20;

// NVRTC has the C library's functions built in, but none of its headers. Each of these names gets a
// header with the types and constants that kernels take from them.
constexpr const char* kStandardHeaders[] = {"assert", "float",  "limits", "math",   "stdbool",
                                            "stddef", "stdint", "stdio",  "stdlib", "string"};
constexpr char kStandardHeader[] = R"(#ifndef HONE_STANDARD_H
#define HONE_STANDARD_H
typedef signed char int8_t; typedef unsigned char uint8_t;
typedef short int16_t; typedef unsigned short uint16_t;
typedef int int32_t; typedef unsigned uint32_t;
typedef long long int64_t; typedef unsigned long long uint64_t;
typedef long long intptr_t; typedef unsigned long long uintptr_t;
namespace std {
using ::int8_t; using ::uint8_t; using ::int16_t; using ::uint16_t; using ::int32_t;
using ::uint32_t; using ::int64_t; using ::uint64_t; using ::uintptr_t; using ::size_t;
using ::abs; using ::ceil; using ::cos; using ::erf; using ::exp; using ::fabs; using ::floor;
using ::fma; using ::fmax; using ::fmin; using ::log; using ::pow; using ::sin; using ::sqrt;
using ::tanh;
}
#define INT_MAX 2147483647
#define INT_MIN (-INT_MAX - 1)
#define UINT_MAX 4294967295U
#define INT32_MAX INT_MAX
#define INT32_MIN INT_MIN
#define UINT32_MAX UINT_MAX
#define FLT_MAX 3.40282346638528859812e+38F
#define FLT_MIN 1.17549435082228750797e-38F
#define FLT_EPSILON 1.1920928955078125e-7F
#define DBL_MAX 1.79769313486231570815e+308
#define DBL_MIN 2.22507385850720138309e-308
#define DBL_EPSILON 2.22044604925031308085e-16
#define INFINITY __int_as_float(0x7f800000)
#define NAN __int_as_float(0x7fffffff)
#define M_E 2.71828182845904523536
#define M_PI 3.14159265358979323846
#define M_SQRT2 1.41421356237309504880
#define M_SQRT1_2 0.70710678118654752440
#endif
)";

constexpr char kCopyKernel[] = R"(
extern "C" __global__ void $0(unsigned char* hone_to, const unsigned char* hone_from) {
  for (long long hone_at = blockIdx.x * blockDim.x + threadIdx.x; hone_at < $1;
       hone_at += gridDim.x * blockDim.x) hone_to[hone_at] = hone_from[hone_at];
}
)";

std::string CopyName(TensorId id) { return absl::StrCat("hone_copy_", id); }

std::string WithMacrosAndCopies(const UserBuild& build, const std::string& code) {
  std::string text = absl::StrCat(build.macros, build.AtLine(1), code, "\n\n");
  for (const auto& [id, offset] : build.constant_offsets) {
    text += absl::Substitute(kCopyKernel, CopyName(id), build.workload.tensors[id].bytes());
  }
  return text;
}

// Returns `text`, which is that of the file at `path`, with the kernel's own headers written out.
// `open` has the headers that are being written out, and those that say `#pragma once`.
std::string WithHeadersInlined(const KernelFiles& files, const std::string& path,
                               const std::string& text, std::set<std::string>& open,
                               size_t& bytes_left) {
  std::string whole;
  size_t done = 0;
  bool once = false;
  for (const Directive& directive : DirectivesOf(text)) {
    once |= directive.After({"pragma", "once"}).data() != nullptr;
    const std::string header = FindHeader(QuotedInclude(directive), path, [&](const auto& name) {
      return files.headers.contains(name);
    });
    if (header.empty()) continue;
    whole.append(text, done, directive.begin - done);
    done = directive.begin + directive.text.size();
    const std::string& contents = files.headers.at(header);
    if (contents.size() >= bytes_left || !open.insert(header).second) continue;
    bytes_left -= contents.size() + 1;
    whole += WithHeadersInlined(files, header, contents, open, bytes_left);
  }
  if (!once) open.erase(path);
  return whole.append(text, done);
}

// The tests' emulated GPU compiles one text, and finds the function and its arguments at the top.
std::string EmulatedSource(const UserBuild& build) {
  std::set<std::string> open;
  size_t bytes_left = kMostInlinedBytes;
  const UserKernel& kernel = build.kernel();
  return absl::StrCat("#define HONE_ENTRY ", kernel.entry, "\n// hone_entry(",
                      absl::StrJoin(kernel.arguments, ", "), ")\n",
                      WithMacrosAndCopies(build, WithHeadersInlined(kernel.files, "", kernel.code,
                                                                    open, bytes_left)));
}

// Returns the first errors in NVRTC's log, with "k.cu(3):" as "k.cu:3:".
std::string CudaErrorsIn(const std::string& log) {
  std::vector<std::string> lines;
  for (const absl::string_view each : absl::StrSplit(log, '\n')) {
    std::string line(each);
    const bool names_error = absl::StrContains(line, "error") && !line.starts_with("  ") &&
                             !absl::StrContains(line, "detected in the compilation");
    if (!names_error && !absl::StrContains(line, "instantiation of")) continue;
    if (const size_t close = line.find("): "), open = line.rfind('(', close);
        close != std::string::npos && open != std::string::npos) {
      line.erase(close, 1)[open] = ':';
    }
    if (lines.size() < kMostCudaErrorLines) lines.push_back(std::move(line));
  }
  return Abridged(ValidUtf8(lines.empty() ? log : absl::StrJoin(lines, "\n")), kMostCudaErrorBytes);
}

// A launch with other arguments than the function takes would pass it garbage.
absl::Status CheckParameters(const UserBuild& build, const cuda::Compiled& compiled) {
  const UserKernel& kernel = build.kernel();
  const std::string place =
      absl::StrCat(kernel.files.name, ":", kernel.entry_line, ": '", kernel.entry, "' ");
  const size_t start = compiled.ptx.find(".entry " + compiled.entry + "(");
  if (start == std::string::npos) return absl::InvalidArgumentError(place + "is not __global__");
  if (compiled.entry.size() >= sizeof(CudaLaunch::name)) {
    return absl::InvalidArgumentError(place +
                                      "has too long a name in C++; declare it extern \"C\"");
  }
  std::vector<std::string> parameters =
      absl::StrSplit(compiled.ptx.substr(start, compiled.ptx.find(')', start) - start), ".param ");
  parameters.erase(parameters.begin());
  const auto is_pointer = [](const std::string& text) {
    return text.substr(2, 3) == "64 " && text[1] != 'f';
  };
  if (parameters.size() == kernel.arguments.size() && std::ranges::all_of(parameters, is_pointer)) {
    return absl::OkStatus();
  }
  return absl::InvalidArgumentError(
      absl::StrCat(place, "must take a pointer to each of the ", kernel.arguments.size(),
                   " tensors and nothing else, and it takes ", parameters.size(),
                   " arguments; a number can be a 'param', which is a macro"));
}

absl::StatusOr<cuda::Compiled> CompileWithNvrtc(const UserBuild& build) {
  const UserKernel& kernel = build.kernel();
  HONE_ASSIGN_OR_RETURN(const cuda::NvrtcInfo nvrtc, cuda::DescribeNvrtc());
  HONE_ASSIGN_OR_RETURN(const std::filesystem::path folder, build.workspace.StartJob(kernel.files));
  const std::filesystem::path standard = build.workspace.job() / "standard";
  for (const std::string name : kStandardHeaders) {
    HONE_RETURN_IF_ERROR(WriteScratchFile(standard / (name + ".h"), kStandardHeader));
    HONE_RETURN_IF_ERROR(WriteScratchFile(standard / ("c" + name), kStandardHeader));
  }
  FileAccess access{.readable = nvrtc.include_folders};
  access.readable.push_back(build.workspace.job());
  cuda::SourceOptions options = {
      .flags = {"-I" + folder.string(), "--device-as-default-execution-space"},
      .entry = kernel.entry,
      .around_compile = [&](absl::FunctionRef<absl::Status()> compile) {
        return RunConfined(access, build.limits.is_trusted, compile);
      }};
  for (const std::string& headers : nvrtc.include_folders) options.flags.push_back("-I" + headers);
  options.flags.push_back("-I" + standard.string());
  if (build.target.math != Math::kIeee) {
    options.flags.insert(options.flags.end(), {"--prec-div=false", "--prec-sqrt=false"});
  }
  absl::StatusOr<cuda::Compiled> compiled =
      cuda::CompileSource(UserCudaSource(build), build.target, options);
  if (absl::IsInternal(compiled.status())) {
    return absl::InvalidArgumentError(CudaErrorsIn(absl::StrReplaceAll(
        compiled.status().message(),
        {{folder.string() + "/", ""},
         {"NVRTC_ERROR_COMPILATION: ", ""},
         {"__nv_name_map(",
          absl::StrCat(kernel.files.name, ":", kernel.entry_line, ": entry(")}})));
  }
  if (compiled.ok()) HONE_RETURN_IF_ERROR(CheckParameters(build, *compiled));
  return compiled;
}

}  // namespace

std::string UserCudaSource(const UserBuild& build) {
  return WithMacrosAndCopies(build, build.kernel().code);
}

absl::StatusOr<std::string> UserCudaAsPtx(const UserBuild& build) {
  HONE_ASSIGN_OR_RETURN(cuda::Compiled compiled, CompileWithNvrtc(build));
  return std::move(compiled.ptx);
}

absl::StatusOr<std::string> CompileUserCuda(const UserBuild& build) {
  cuda::Compiled compiled;
  // An emulated GPU needs no NVRTC, but where there is one it judges the source all the same.
  if (!build.target.emulated || cuda::DescribeNvrtc().ok()) {
    HONE_ASSIGN_OR_RETURN(compiled, CompileWithNvrtc(build));
  }
  if (build.target.emulated) compiled = {.cubin = EmulatedSource(build), .entry = "hone_entry"};

  using Place = CudaPointer::Place;
  std::vector<CudaLaunchSpec> copies;
  CudaLaunchSpec run = {compiled.entry, build.launch.grid, build.launch.block,
                        build.launch.shared_bytes};
  for (const TensorId id : build.kernel().arguments) {
    const auto offset = build.constant_offsets.find(id);
    run.pointers.push_back({Place::kTensor, id});
    if (offset == build.constant_offsets.end()) continue;
    run.pointers.back() = {Place::kConstants, offset->second};
    const int64_t blocks =
        std::min(CeilDiv(build.workload.tensors[id].bytes(), kCopyThreads), kMostCopyBlocks);
    copies.push_back({.name = CopyName(id),
                      .grid = {static_cast<uint32_t>(blocks), 1, 1},
                      .block = {kCopyThreads, 1, 1},
                      .pointers = {run.pointers.back(), {Place::kTensor, id}}});
  }
  return WriteCudaImage({compiled.cubin}, copies, {&run, 1});
}

}  // namespace hone
