#include "common/workload/user_kernel.h"

#include <algorithm>
#include <filesystem>
#include <memory>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "common/base/status.h"
#include "common/base/text.h"
#include "common/files/files.h"
#include "common/workload/directives.h"
#include "common/workload/parse.h"
#include "common/workload/source.h"

namespace hone {
namespace {

constexpr size_t kMostHeaders = 256;
constexpr size_t kMostKernelBytes = 2 << 20;
constexpr size_t kLongestHeaderPath = 200;

std::string WithPlainLineEnds(const std::string& text) {
  return absl::StrReplaceAll(absl::StripPrefix(text, std::string(kByteOrderMark)),
                             {{"\r\n", "\n"}, {"\r", "\n"}});
}

absl::Status CheckTotals(const std::map<std::string, std::string>& headers, size_t bytes) {
  for (const auto& [path, text] : headers) bytes += text.size();
  if (headers.size() <= kMostHeaders && bytes <= kMostKernelBytes) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrCat("a kernel has at most ", kMostHeaders,
                                                 " headers of its own, and ",
                                                 kMostKernelBytes >> 20, " MiB with them"));
}

bool IsHeaderPath(const std::string& text) {
  const std::filesystem::path path = text;
  return text.size() <= kLongestHeaderPath && path.is_relative() && path.has_filename() &&
         path.filename() != ".." && path.filename() != "." && path.lexically_normal() == text &&
         std::ranges::none_of(text, absl::ascii_iscntrl);
}

absl::Status Normalise(KernelFiles& files) {
  HONE_RETURN_IF_ERROR(CheckTotals(files.headers, files.text.size()));
  files.text = WithPlainLineEnds(files.text);
  for (auto& [path, text] : files.headers) {
    if (!IsHeaderPath(path)) {
      return absl::InvalidArgumentError(
          absl::StrCat("a header's name is a plain relative path of up to ", kLongestHeaderPath,
                       " bytes, unlike '", Abridged(path, kLongestHeaderPath), "'"));
    }
    text = WithPlainLineEnds(text);
  }
  return absl::OkStatus();
}

// Returns spaces in place of all but the line ends.
std::string Blank(std::string text) {
  std::ranges::replace_if(text, [](char c) { return c != '\n'; }, ' ');
  return text;
}

std::string_view FirstWord(std::string_view text) {
  const auto ends = [](char c) { return !absl::ascii_isalnum(c) && c != '_'; };
  return text.substr(0, std::ranges::find_if(text, ends) - text.begin());
}

// Sorts a file's `#pragma hone` lines by the parser that they are for.
class StatementSorter {
 public:
  explicit StatementSorter(UserKernel& kernel)
      : kernel_(kernel),
        source_{kernel.files.text, kernel.files.name},
        declarations_(Blank(kernel.files.text)) {
    kernel.code = kernel.files.text;
    kernel.template_statements = declarations_;
  }

  absl::Status Sort() {
    bool found = false;
    for (const Directive& directive : DirectivesOf(source_.text)) {
      const std::string_view statement = directive.After({"pragma", "hone"});
      if (statement.data() == nullptr) continue;
      if (!std::exchange(found, true)) kernel_.entry_line = source_.LineAt(directive.begin);
      const size_t size = directive.text.size();
      kernel_.code.replace(directive.begin, size,
                           Blank(kernel_.code.substr(directive.begin, size)));
      HONE_RETURN_IF_ERROR(Add(statement, directive.begin + size - statement.size()));
    }
    if (found) return absl::OkStatus();
    return absl::InvalidArgumentError(
        absl::StrCat(kernel_.files.name,
                     " has no '#pragma hone' line; declare its tensors and knobs, as in\n"
                     "  #pragma hone input X: f32[1024]\n  #pragma hone output Y: f32[1024]\n"
                     "  #pragma hone knob TILE = [8, 16, 32]"));
  }

  const std::string& declarations() const { return declarations_; }
  const std::string& formula() const { return formula_; }
  const std::vector<std::string>& argument_names() const { return argument_names_; }

 private:
  absl::Status Add(std::string_view statement, size_t offset) {
    const std::string word(FirstWord(statement));
    const std::string rest(absl::StripAsciiWhitespace(std::string(statement.substr(word.size()))));
    const auto is = [&](std::initializer_list<const char*> words) {
      return std::ranges::count(words, word) > 0 && !rest.starts_with('[');
    };
    if (is({"entry"})) return SetEntry(rest, offset);
    if (is({"tolerance"})) return SetTolerance(rest, offset);
    if (is({"knob", "require", "grid", "block", "shared"})) {
      kernel_.template_statements.replace(offset, statement.size(), statement);
      return absl::OkStatus();
    }
    if (is({"input", "const", "output", "inout"})) {
      argument_names_.emplace_back(FirstWord(rest));
    } else if (!is({"param", "recur"}) && !rest.starts_with('[')) {
      const std::vector<std::string> known = {"param", "input",   "const", "output",    "inout",
                                              "knob",  "require", "entry", "tolerance", "grid",
                                              "block", "shared",  "recur"};
      return source_.ErrorAt(offset, "unknown statement '" + word + "'" + SuggestName(word, known));
    }
    declarations_.replace(offset, statement.size(), statement);
    absl::StrAppend(&formula_, std::string(statement), "\n");
    return absl::OkStatus();
  }

  // The name goes into generated source, so it has none of the characters that could end a call.
  absl::Status SetEntry(const std::string& name, size_t offset) {
    const auto allowed = [](char c) {
      return absl::ascii_isalnum(c) || absl::StrContains("_:<>, +-*", c);
    };
    if (std::exchange(has_entry_, true)) return source_.ErrorAt(offset, "'entry' comes twice");
    if (FirstWord(name).empty() || !std::ranges::all_of(name, allowed)) {
      return source_.ErrorAt(
          offset,
          "'entry' takes a function's name, perhaps with template arguments: sum<float, 4>");
    }
    kernel_.entry = name;
    kernel_.entry_line = source_.LineAt(offset);
    return absl::OkStatus();
  }

  absl::Status SetTolerance(const std::string& text, size_t offset) {
    if (kernel_.tolerance) return source_.ErrorAt(offset, "'tolerance' comes twice");
    double& value = kernel_.tolerance.emplace();
    if (absl::SimpleAtod(text, &value) && value >= 0 && value < 1) return absl::OkStatus();
    return source_.ErrorAt(offset, "a tolerance is a number from 0 and below 1, such as 1e-4");
  }

  UserKernel& kernel_;
  const Source source_;
  std::string declarations_;  // This is the file, blank but for the workload's statements.
  std::string formula_;
  std::vector<std::string> argument_names_;
  bool has_entry_ = false;
};

absl::Status AddHeadersOf(const std::string& text, const std::string& includer,
                          const std::filesystem::path& folder,
                          std::map<std::string, std::string>& headers) {
  for (const Directive& directive : DirectivesOf(WithPlainLineEnds(text))) {
    const std::string path = FindHeader(QuotedInclude(directive), includer, [&](const auto& path) {
      std::error_code ignored;
      return std::filesystem::is_regular_file(folder / path, ignored);
    });
    if (path.empty() || headers.contains(path)) continue;
    HONE_ASSIGN_OR_RETURN(headers[path], ReadText(folder / path, kMostKernelBytes));
    HONE_RETURN_IF_ERROR(CheckTotals(headers, 0));
    HONE_RETURN_IF_ERROR(AddHeadersOf(headers[path], path, folder, headers));
  }
  return absl::OkStatus();
}

}  // namespace

const char* LanguageName(Language language) {
  if (language == Language::kC) return "C";
  return language == Language::kCxx ? "C++" : "CUDA";
}

std::optional<Language> LanguageOfFile(std::string_view name) {
  const std::string extension = std::filesystem::path(name).extension();
  const std::string lower = absl::AsciiStrToLower(extension);
  if (lower == ".cu") return Language::kCuda;
  if (extension == ".c") return Language::kC;
  // Compilers take ".C" for C++ too.
  if (lower == ".c" || lower == ".cc" || lower == ".cpp" || lower == ".cxx") return Language::kCxx;
  return std::nullopt;
}

absl::StatusOr<Workload> ParseUserKernel(KernelFiles files,
                                         const std::map<std::string, std::string>& params) {
  HONE_RETURN_IF_ERROR(Normalise(files));
  auto kernel = std::make_shared<UserKernel>(UserKernel{.files = std::move(files)});
  StatementSorter sorter(*kernel);
  HONE_RETURN_IF_ERROR(sorter.Sort());
  HONE_ASSIGN_OR_RETURN(
      Workload workload,
      ParseDeclarations({kernel->files.text, kernel->files.name}, sorter.declarations(), params));
  if (!workload.sizes.empty()) {
    return absl::InvalidArgumentError(
        absl::StrCat(kernel->files.name, ": parameters reach the source as macros, so '",
                     workload.sizes[0].name, "' needs one value, and not a range"));
  }
  for (const std::string& name : sorter.argument_names()) {
    const auto found = std::ranges::find(workload.tensors, name, &Tensor::name);
    kernel->arguments.push_back(static_cast<TensorId>(found - workload.tensors.begin()));
  }
  if (std::ranges::none_of(workload.tensors, &Tensor::lacks_formula)) {
    kernel->formula = sorter.formula();
  }
  workload.user_kernel = std::move(kernel);
  return workload;
}

std::string FindHeader(const std::string& name, const std::string& includer,
                       absl::FunctionRef<bool(const std::string&)> exists) {
  for (const auto& beside : {std::filesystem::path(includer).parent_path(), {}}) {
    std::string path = (beside / name).lexically_normal();
    if (IsHeaderPath(path) && exists(path)) return path;
  }
  return "";
}

absl::StatusOr<std::map<std::string, std::string>> ReadHeaders(const std::string& text,
                                                               const std::string& folder) {
  std::map<std::string, std::string> headers;
  HONE_RETURN_IF_ERROR(AddHeadersOf(text, "", folder, headers));
  return headers;
}

}  // namespace hone
