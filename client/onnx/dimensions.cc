#include "client/onnx/dimensions.h"

#include <algorithm>
#include <set>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "client/onnx/refusal.h"
#include "common/workload/source.h"

namespace hone::importer {
namespace {

std::string DimensionName(const Declaration& declaration, size_t axis) {
  const std::string& name = (*declaration.shape)[axis].name;
  const bool anonymous = name.empty() || name == "?";
  return anonymous ? absl::StrCat(Printable(declaration.name), ".", axis) : name;
}

std::vector<std::string> SymbolicNames(const Declaration& declaration) {
  std::vector<std::string> names;
  for (size_t axis = 0; declaration.shape && axis < declaration.shape->size(); ++axis) {
    if ((*declaration.shape)[axis].extent < 0) names.push_back(DimensionName(declaration, axis));
  }
  return names;
}

// Returns NAME=1, quoted as the shell needs it.
std::string ExampleBinding(const std::string& name) {
  const auto plain = [](char c) { return absl::ascii_isalnum(c) || c == '_' || c == '.'; };
  if (std::ranges::all_of(name, plain)) return name + "=1";
  return absl::StrCat("'", absl::StrReplaceAll(name, {{"'", "'\\''"}}), "=1'");
}

}  // namespace

Dimensions::Dimensions(const Graph& graph, const DimensionValues& values) {
  std::set<std::string> stored;
  for (const StoredTensor& tensor : graph.initializers) stored.insert(tensor.name);
  std::set<std::string> known;
  std::vector<std::string> needed;
  for (const Declaration& input : graph.inputs) {
    if (stored.contains(input.name) || !input.type.held_as()) continue;
    Require(input.shape.has_value(), "input '$0' has no shape; export the model with one",
            Printable(input.name));
    for (const std::string& name : SymbolicNames(input)) {
      if (known.insert(name).second) needed.push_back(name);
    }
  }
  for (const auto* declarations : {&graph.outputs, &graph.value_info}) {
    for (const Declaration& declaration : *declarations) {
      for (const std::string& name : SymbolicNames(declaration)) known.insert(name);
    }
  }

  for (const auto& [name, text] : values) {
    Require(known.contains(name), "the model has no dimension '$0' (it has $1)$2", Printable(name),
            needed.empty() ? "none" : absl::StrJoin(needed, ", "), SuggestName(name, needed));
    int64_t& extent = extents_[name];
    Require(absl::SimpleAtoi(text, &extent) && extent >= 0 && extent <= kMaxElements,
            "$0=$1: a dimension is a whole number, up to 2^40", name, Printable(text));
  }
  std::erase_if(needed, [&](const std::string& name) { return extents_.contains(name); });
  std::vector<std::string> examples(needed.size());
  std::ranges::transform(needed, examples.begin(), ExampleBinding);
  Require(needed.empty(), "$0 '$1' $2 unbound; give NAME=VALUE after the model, as in: $3",
          needed.size() == 1 ? "the dimension" : "the dimensions", absl::StrJoin(needed, "', '"),
          needed.size() == 1 ? "is" : "are", absl::StrJoin(examples, " "));
}

std::optional<Shape> Dimensions::ShapeOf(const Declaration& declaration) const {
  if (!declaration.shape) return std::nullopt;
  Shape shape;
  for (const Dimension& dimension : *declaration.shape) {
    const auto bound = extents_.find(DimensionName(declaration, shape.size()));
    if (dimension.extent < 0 && bound == extents_.end()) return std::nullopt;
    shape.push_back(dimension.extent < 0 ? bound->second : dimension.extent);
  }
  return shape;
}

}  // namespace hone::importer
