#include "builder_worker/link/header.h"

#include <algorithm>
#include <set>
#include <span>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "common/base/check.h"
#include "common/workload/decided_sizes.h"
#include "common/workload/sizes.h"
#include "common/workload/state.h"

namespace hone {
namespace {

constexpr char kHeader[] = R"(/* lib$NAME, built by hone.$WARNING */

#ifndef HONE_LIBRARY_$NAME_H_
#define HONE_LIBRARY_$NAME_H_

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct $NAME_kernel $NAME_kernel;

/* $CREATING, and allocates all that a run needs. NULL on failure.$CONTEXT$PACKED */
$NAME_kernel* $NAME_create($CONSTANTS);

/* $RUNNING
 * A handle runs on one thread at a time, and different handles may run at once. 0 on success.
 *
$SHAPES */
int $NAME_run($NAME_kernel* kernel, $SIZES$ARGUMENTS$STREAM);
$CHECKING$KEEPING$SIZING$DECIDING
/* Takes NULL too. */
void $NAME_destroy($NAME_kernel* kernel);

/* Why this thread's last failed call failed; empty if none has. */
const char* $NAME_error(void);

/* As $NAME_create and $NAME_run, with an array of the consts, or of the inputs and outputs. */
$NAME_kernel* $NAME_create_from(const void* const* constants);
int $NAME_run_with($NAME_kernel* kernel, $ARRAYvoid* const* arguments$STREAM);

/* Runs on host pointers, whatever the target, and returns when the outputs are there. */
int $NAME_run_on_host($NAME_kernel* kernel, $ARRAYvoid* const* arguments);

/* The same, and stores each layer's time unless `seconds` is NULL. */
int $NAME_time_layers($NAME_kernel* kernel, $ARRAYvoid* const* arguments, double* seconds);
int $NAME_layer_count(void);
const char* $NAME_layer_name(int layer); /* NULL if there is no such layer. */

/* JSON with the names, types and shapes of the arguments, and the ranges of any sizes. */
const char* $NAME_description(void);

#ifdef __cplusplus
}
#endif

/* How the library was built.
 *
$DETAILS */

#endif
)";

constexpr char kCheckIndices[] = R"(
/* A run waits on its stream until it knows that its indices are in range, which it cannot do under
 * capture. After launching a graph that holds a run, call this: it waits for `stream`, and fails if
 * that run had an index out of range. 0 on success. */
int $NAME_check_indices($NAME_kernel* kernel, void* stream);
)";

constexpr char kSizeFunctions[] = R"(
/* Stores the extents that an argument has at these sizes, and returns its rank, or -1 on failure.
 * The inputs and then the outputs count from 0. `shape` may be NULL. */
int $NAME_shape(const int64_t* sizes, int argument, int64_t* shape);

/* Sets each size that is -1 from the extents of the inputs, and fails unless all agree with the
 * sizes. `shapes` has an array of extents for each input. 0 on success. */
int $NAME_find_sizes(const int64_t* const* shapes, int64_t* sizes);
)";

constexpr char kStateFunctions[] = R"(
/* The handle keeps these tensors, which start empty. Each run that succeeds extends them along their
 * first axis. A run fails if that would take them past the top of their length's range.
 *
$STATES */
int64_t $NAME_length($NAME_kernel* kernel);                /* -1 on failure. */
int $NAME_truncate($NAME_kernel* kernel, int64_t length); /* Keeps that many rows. 0 on success. */
int $NAME_reset($NAME_kernel* kernel);                     /* Keeps none. 0 on success. */

/* The next two functions have no handle, so their `sizes` end with one more: the states' length. */
)";

constexpr char kLastShape[] = R"(
/* Stores the extents that an argument had in the handle's last run, and returns its rank, or -1 if
 * that run failed. The inputs and then the outputs count from 0. An output is dense at these
 * extents, from the start of its room. */
int $NAME_last_shape($NAME_kernel* kernel, int argument, int64_t* shape);
)";

constexpr char kBindsContext[] = R"(
 * The handle belongs to the current CUDA context, or if there is none to the first GPU's primary
 * one.)";
constexpr char kOnHost[] =
    "Tensors are dense, row-major and aligned to their element; an output overlaps no other "
    "tensor.";
constexpr char kOnGpu[] =
    R"(Tensors are in the GPU's memory, dense, row-major and aligned to 16 bytes; an output overlaps no
 * other tensor. It queues its work on `stream`, a CUstream or cudaStream_t that may be NULL or under
 * capture, and does not wait. One handle's work must not overlap itself on two streams.)";
constexpr char kWaitsForSizes[] = R"(
 * But this library waits for each size that data decides, so its stream cannot be under capture.)";

constexpr char kTracksLength[] = R"(
 * But each run of this library has another length of its states, so none can be captured.)";

// These are the keywords of C and C++, the usual macros that are not in capitals, and our own
// parameters.
constexpr char kTakenWords[] =
    " I alignas alignof and and_eq asm auto bitand bitor bool break case catch char class co_await"
    " co_return co_yield compl complex concept const const_cast consteval constexpr constinit"
    " continue decltype default delete do double dynamic_cast else enum errno explicit export "
    "extern"
    " false float for friend goto if imaginary inline int kernel linux long mutable namespace new"
    " noexcept noreturn not not_eq nullptr operator or or_eq private protected public register"
    " reinterpret_cast requires restrict return short signed sizeof static static_assert "
    "static_cast"
    " stderr stdin stdout stream struct switch template this thread_local throw true try typedef "
    "typeid"
    " typename typeof typeof_unqual union unix unsigned using virtual void volatile while xor "
    "xor_eq ";

// Returns `text` as one line that can neither end a comment nor splice the next line to itself.
std::string CommentText(std::string_view text) {
  std::string safe;
  for (char c : text) {
    if (!absl::ascii_isprint(c) || c == '\\') c = '_';
    const std::string pair = {safe.empty() ? ' ' : safe.back(), c};
    if (pair == "*/" || pair == "/*" || pair == "??") safe += ' ';
    safe += c;
  }
  return safe;
}

// Returns whether `name` is an ordinary identifier in any program that is likely to include the
// header.
bool CanNameParameter(std::string_view name) {
  const bool like_a_macro = name.size() > 2 && std::ranges::none_of(name, absl::ascii_islower);
  return IsIdentifier(name) && !like_a_macro && !name.starts_with('_') && !name.ends_with("_t") &&
         !absl::StrContains(kTakenWords, absl::StrCat(" ", std::string(name), " "));
}

std::string CType(Type type) {
  if (type == Type::kF32) return "float";
  if (type == Type::kF64) return "double";
  return absl::StrCat(IsSignedInteger(type) ? "int" : "uint", 8 * SizeOf(type), "_t");
}

// A model may return one tensor twice, or return an input, so a name may be `used` already.
std::string ParameterName(const std::string& name, std::set<std::string_view>& used) {
  return CanNameParameter(name) && used.insert(name).second
             ? name
             : absl::StrCat("/* ", CommentText(name), " */");
}

std::string Parameters(const Program& program, std::span<const TensorId> ids,
                       std::set<std::string_view> used = {}) {
  if (ids.empty()) return "void";
  return absl::StrJoin(ids, ", ", [&](std::string* text, TensorId id) {
    const Tensor& tensor = program.tensors[id];
    absl::StrAppend(text, tensor.role == Role::kOutput ? "" : "const ", CType(tensor.type), "* ",
                    ParameterName(tensor.name, used));
  });
}

std::string CommentLines(const std::vector<std::string>& lines) {
  std::string text;
  for (const std::string& line : lines) absl::StrAppend(&text, " * ", CommentText(line), "\n");
  return text;
}

// Returns a line for each tensor, as the workload language would declare it.
std::vector<std::string> Declarations(const Program& program, std::span<const TensorId> ids) {
  std::vector<std::string> lines;
  for (const TensorId id : ids) {
    const Tensor& tensor = program.tensors[id];
    const char* role = tensor.role == Role::kConst   ? "const "
                       : tensor.is_state             ? "state "
                       : tensor.role == Role::kInput ? "input "
                       : tensor.in_place             ? "inout "
                                                     : "output ";
    lines.push_back(absl::StrCat(role, tensor.name, ": ", std::string(TypeName(tensor.type)),
                                 ShapeText(tensor, program.sizes)));
    if (!HasDecidedShape(tensor, program.sizes)) continue;
    absl::StrAppend(&lines.back(), ", in room for ",
                    ShapeText(WithRoom(tensor, program.sizes), program.sizes));
  }
  return lines;
}

std::string Details(const Program& program, const std::string& notes) {
  std::set<std::string> targets;
  for (const Program::Kernel& kernel : program.kernels) {
    targets.insert("target: " + TargetText(kernel.target));
  }
  return CommentLines({targets.begin(), targets.end()}) +
         CommentLines(absl::StrSplit(notes, '\n', absl::SkipEmpty()));
}

}  // namespace

bool IsIdentifier(std::string_view name) {
  return !name.empty() && !absl::ascii_isdigit(name.front()) &&
         std::ranges::all_of(name, [](char c) { return absl::ascii_isalnum(c) || c == '_'; });
}

std::string LibraryHeader(const Program& program, std::string_view name, const HeaderNotes& notes) {
  HONE_CHECK(IsIdentifier(name));
  const bool file = program.weights_key.has_value();
  const bool on_gpu = program.TakesDevicePointers();
  // A model has many constants, which few callers pass, so they are listed last.
  const std::string constants = CommentLines(Declarations(program, program.Constants()));
  std::set<std::string_view> used;
  std::string sizes;
  std::vector<std::string> ranges;
  for (const Size& size : CallersSizes(program.sizes)) {
    absl::StrAppend(&sizes, "int64_t ", ParameterName(size.name, used), ", ");
  }
  std::vector<TensorId> states;
  for (const Append& append : program.appends) states.push_back(append.state);
  for (const Size& size : program.sizes) {
    ranges.push_back(absl::StrCat("size ", size.name, " in ", size.low, "..", size.high,
                                  size.decided_by        ? ", which data decides"
                                  : size.is_state_length ? ", the states' length before the run"
                                                         : ""));
  }
  const bool decides = GivenSizes(program.sizes).size() < program.sizes.size();
  return absl::StrReplaceAll(
      kHeader,
      {{"$NAME", std::string(name)},
       {"$WARNING", notes.warning.empty() ? "" : "\n * " + CommentText(notes.warning)},
       {"$SIZES", sizes},
       {"$ARRAY", sizes.empty() ? "" : "const int64_t* sizes, "},
       {"$KEEPING",
        states.empty()
            ? ""
            : absl::StrReplaceAll(kStateFunctions,
                                  {{"$NAME", std::string(name)},
                                   {"$STATES", CommentLines(Declarations(program, states))}})},
       {"$SIZING", GivenSizes(program.sizes).empty()
                       ? ""
                       : absl::StrReplaceAll(kSizeFunctions, {{"$NAME", std::string(name)}})},
       {"$DECIDING",
        decides ? absl::StrReplaceAll(kLastShape, {{"$NAME", std::string(name)}}) : ""},
       {"$SHAPES", CommentLines(ranges) + CommentLines(Declarations(program, program.Arguments()))},
       {"$PACKED", file || constants.empty() ? "" : "\n *\n" + constants},
       {"$CHECKING", on_gpu && !program.index_checks.empty()
                         ? absl::StrReplaceAll(kCheckIndices, {{"$NAME", std::string(name)}})
                         : ""},
       {"$DETAILS", Details(program, notes.details) + (file ? constants : "")},
       {"$CREATING", file ? "Reads and packs the weights" : "Copies and packs the constants"},
       {"$CONTEXT", program.Uses(Device::kCuda) ? kBindsContext : ""},
       {"$CONSTANTS", file ? "const char* weights_path" : Parameters(program, program.Constants())},
       {"$RUNNING", on_gpu ? absl::StrCat(kOnGpu, decides          ? kWaitsForSizes
                                                  : states.empty() ? ""
                                                                   : kTracksLength)
                           : kOnHost},
       {"$ARGUMENTS", Parameters(program, program.Arguments(), used)},
       {"$STREAM", on_gpu ? ", void* stream" : ""}});
}

}  // namespace hone
