#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "common/workload/workload.h"

namespace hone {

// The values are those of v1::UserKernel::Language.
enum class Language : uint8_t { kC = 1, kCxx = 2, kCuda = 3 };

// Returns "C", "C++" or "CUDA".
const char* LanguageName(Language language);
// Returns the language of a file called like "k.c", "k.cc" or "k.cu", and nothing for any other.
std::optional<Language> LanguageOfFile(std::string_view name);

// The files of a kernel that the user wrote.
struct KernelFiles {
  Language language;
  std::string name;  // It is only for messages, and has no folder.
  std::string text;
  // The key is a path from the main file's folder, in which ".." comes only at the start.
  std::map<std::string, std::string> headers;
};

// What a user's kernel has beyond the tensors of its Workload.
struct UserKernel {
  KernelFiles files;             // Their lines end in LF, and they have no byte-order mark.
  std::string code;              // This is the main file with its `#pragma hone` lines left blank.
  std::string entry = "kernel";  // This names the function, perhaps with template arguments.
  int entry_line = 1;            // A message about calling that function cites this line.
  std::vector<TensorId> arguments;  // The function takes these, in this order.
  std::optional<double> tolerance;
  // This is the main file, blank but for the statements that make its Template.
  std::string template_statements;
  // If every output has a formula, this is the source of an ordinary workload that has the same
  // tensors and parameters. Otherwise it is empty.
  std::string formula;
};

// Reads the `#pragma hone` lines of a user's kernel. The result has a `user_kernel`. Every refusal
// is InvalidArgument. The template's statements are checked later, since they need a target.
absl::StatusOr<Workload> ParseUserKernel(KernelFiles files,
                                         const std::map<std::string, std::string>& params);

// Returns the path in KernelFiles::headers that `#include "name"` means in the file at `includer`,
// which is empty for the main file. It is beside that file, or else beside the main one. `exists`
// says whether there is a header at a path. The result is empty if there is none.
std::string FindHeader(const std::string& name, const std::string& includer,
                       absl::FunctionRef<bool(const std::string&)> exists);

// Returns the headers that the text includes in quotes, directly or not, read from `folder`.
absl::StatusOr<std::map<std::string, std::string>> ReadHeaders(const std::string& text,
                                                               const std::string& folder);

}  // namespace hone
