#include "client/onnx/import.h"

#include <algorithm>
#include <filesystem>
#include <system_error>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "client/onnx/graph.h"
#include "client/onnx/model_file.h"
#include "client/onnx/refusal.h"
#include "common/base/status.h"

namespace hone {
namespace {

namespace fs = std::filesystem;

absl::StatusOr<ImportedModel> Import(std::string_view bytes, const std::string& name,
                                     const std::vector<fs::path>& folders,
                                     const DimensionValues& dimensions,
                                     const ArgumentChanges& changes,
                                     std::shared_ptr<importer::Storage> storage) {
  try {
    const importer::ModelFile file = importer::ReadModelFile(bytes, folders, *storage);
    ImportedModel model = importer::ImportGraph(file, dimensions, changes, *storage);
    model.external_files.assign(storage->locations.begin(), storage->locations.end());
    model.storage = std::move(storage);
    return model;
  } catch (const importer::BadModel& refusal) {
    return absl::InvalidArgumentError(absl::StrCat(name, ": ", refusal.what()));
  }
}

// Adds the real path of a folder, if it has one.
void AddFolder(const fs::path& folder, std::vector<fs::path>& folders) {
  std::error_code error;
  const fs::path real = fs::canonical(folder, error);
  if (!error) folders.push_back(real);
}

}  // namespace

absl::StatusOr<ImportedModel> ImportOnnx(const std::string& path, const DimensionValues& dimensions,
                                         const ArgumentChanges& changes) {
  auto storage = std::make_shared<importer::Storage>();
  HONE_ASSIGN_OR_RETURN(storage->files[""], MapFile(path));
  const std::string_view bytes = storage->files[""].bytes();
  // A model that is a symbolic link, as in a download cache, may have weights beside the link or
  // beside the file.
  std::error_code error;
  std::vector<fs::path> folders;
  AddFolder(fs::absolute(path, error).parent_path(), folders);
  AddFolder(fs::canonical(path, error).parent_path(), folders);
  return Import(bytes, path, folders, dimensions, changes, std::move(storage));
}

absl::StatusOr<ImportedModel> ImportOnnxBytes(std::string_view bytes, std::string_view name,
                                              const std::string& folder,
                                              const DimensionValues& dimensions,
                                              const ArgumentChanges& changes) {
  std::vector<fs::path> folders;
  AddFolder(folder, folders);
  return Import(bytes, std::string(name), folders, dimensions, changes,
                std::make_shared<importer::Storage>());
}

std::string DescribeUnsupported(const std::vector<UnsupportedNode>& nodes) {
  std::string text = absl::StrCat("the model has ", nodes.size(), " unsupported node",
                                  nodes.size() == 1 ? ":" : "s:");
  constexpr size_t kMostNamed = 3;
  std::map<std::pair<std::string, std::string>, std::vector<std::string>> names;
  for (const UnsupportedNode& node : nodes) names[{node.op_type, node.reason}].push_back(node.name);
  for (const auto& [cause, all] : names) {
    absl::StrAppend(
        &text, "\n  ", cause.first, ": ", cause.second, " ('",
        absl::StrJoin(importer::Part(all, 0, kMostNamed), "', '"), "'",
        all.size() > kMostNamed ? absl::StrCat(" and ", all.size() - kMostNamed, " more)") : ")");
  }
  return text;
}

std::vector<std::string> SupportedOperators() { return importer::OperatorNames(); }

}  // namespace hone
