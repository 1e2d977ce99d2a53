#include "client/onnx/dimensions.h"

#include <algorithm>
#include <set>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "client/onnx/refusal.h"
#include "common/workload/parse.h"
#include "common/workload/size_text.h"
#include "common/workload/sizes.h"
#include "common/workload/source.h"

namespace hone::importer {
namespace {

// Returns NAME=1, quoted as the shell needs it.
std::string ExampleBinding(const std::string& name) {
  const auto plain = [](char c) { return absl::ascii_isalnum(c) || c == '_' || c == '.'; };
  if (std::ranges::all_of(name, plain)) return name + "=1";
  return absl::StrCat("'", absl::StrReplaceAll(name, {{"'", "'\\''"}}), "=1'");
}

// Returns the workload's name for a size, such as nBatchSize. No tensor or axis of a model or of
// its tasks has such a name, and it has no '_', which marks the names of tensors.
std::string SizeName(const std::string& dimension, const std::vector<Size>& earlier) {
  constexpr size_t kLongest = 24;
  std::string name = "n";
  bool starts_word = true;
  for (const char c : dimension.substr(0, kLongest)) {
    if (absl::ascii_isalnum(c)) name += starts_word ? absl::ascii_toupper(c) : c;
    starts_word = !absl::ascii_isalnum(c);
  }
  while (name.size() == 1 || std::ranges::count(earlier, name, &Size::name) > 0) name += 'X';
  return name;
}

// Adds a size that has a dimension's name to the table, and returns it as an extent.
Dim AddSize(Size size, SizeTable& table) {
  Require(table.sizes.size() < kMaxSizes, "the limit is $0 dimensions with ranges", kMaxSizes);
  table.names.push_back(std::exchange(size.name, SizeName(size.name, table.sizes)));
  table.sizes.push_back(size);
  return {Index::OfSize(static_cast<int>(table.sizes.size()) - 1, size.low, size.high), &table};
}

Size SizeOfDimension(const std::string& name, const std::string& text) {
  absl::StatusOr<Size> size = ParseSizeText(Printable(name), text);
  Require(size.ok(), "$0", size.status().message());
  return *std::move(size);
}

// Returns the extent of a dimension whose name is a formula of others, such as "past + 1", if all
// of those have extents.
std::optional<Dim> ExtentOfFormula(const std::string& name,
                                   const std::map<std::string, Dim>& extents, SizeTable& table) {
  std::string formula;
  bool has_dimension = false;
  for (auto start = name.begin(); start != name.end();) {
    const auto end =
        std::find_if(start, name.end(), [](char c) { return !absl::ascii_isalnum(c) && c != '_'; });
    const std::string word(start, std::max(end, start + 1));
    const auto found = extents.find(word);
    has_dimension |= found != extents.end();
    formula += found == extents.end() ? word : found->second.text();
    start += std::ssize(word);
  }
  if (!has_dimension) return std::nullopt;
  const absl::StatusOr<Index> length = ParseLength(formula, table.sizes);
  if (!length.ok()) return std::nullopt;
  const Dim extent(*length, &table);
  const Range range = extent.range();
  if (range.high < 0 || range.high > kMaxElements) return std::nullopt;
  return Greatest(extent, 0);
}

}  // namespace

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

Dimensions::Dimensions(const Graph& graph, const DimensionValues& values, const States& states,
                       SizeTable& table) {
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
    if (IsSizeText(text)) continue;
    int64_t extent = 0;
    Require(absl::SimpleAtoi(text, &extent) && extent >= 0 && extent <= kMaxElements,
            "$0=$1: a dimension is a whole number, up to 2^40", name, Printable(text));
    extents_[name] = extent;
  }
  for (const std::string& name : needed) {
    if (!values.contains(name) || extents_.contains(name) || states.totals.contains(name) ||
        std::ranges::count(states.lengths, name) > 0)
      continue;
    extents_[name] = AddSize(SizeOfDimension(name, values.at(name)), table);
  }
  if (!states.lengths.empty()) BindLength(values, states, table);
  const std::map<std::string, Dim> given = extents_;
  for (const std::string& name : known) {
    if (values.contains(name) || states.totals.contains(name)) continue;
    if (const auto extent = ExtentOfFormula(name, given, table)) extents_.emplace(name, *extent);
  }
  const auto is_bound = [&](const std::string& name) { return extents_.contains(name); };
  std::erase_if(needed, is_bound);
  if (!states.lengths.empty()) BindTotal(needed, states, table);
  std::erase_if(needed, is_bound);
  std::vector<std::string> examples(needed.size());
  std::ranges::transform(needed, examples.begin(), ExampleBinding);
  Require(needed.empty(), "$0 '$1' $2 unbound; give NAME=VALUE after the model, as in: $3",
          needed.size() == 1 ? "the dimension" : "the dimensions", absl::StrJoin(needed, "', '"),
          needed.size() == 1 ? "is" : "are", absl::StrJoin(examples, " "));
}

// The capacity is the greatest value that the user allows the length, before or after a call.
void Dimensions::BindLength(const DimensionValues& values, const States& states, SizeTable& table) {
  Size length = {.name = Printable(states.lengths[0]), .is_state_length = true};
  for (const std::string& name :
       Joined(states.lengths, {states.totals.begin(), states.totals.end()})) {
    if (!values.contains(name)) continue;
    Require(IsSizeText(values.at(name)),
            "$0=$1: that is a length of the state, so it needs a range that ends at the capacity, "
            "as in $0=0..4096",
            Printable(name), Printable(values.at(name)));
    const Size given = SizeOfDimension(name, values.at(name));
    length.high = std::max(length.high, given.high);
    if (length.typical.empty()) length.typical = given.typical;
  }
  Require(length.high > 0,
          "the state needs a capacity; give it as the end of its length's range, as in $0=0..4096",
          length.name);
  const Dim extent = AddSize(length, table);
  for (const std::string& name : states.lengths) extents_[name] = extent;
}

// An input such as a mask has the states' length after the call. Either it calls that what the
// states' outputs do, or that is the one dimension which has no value and is no state's.
void Dimensions::BindTotal(std::vector<std::string> unbound, const States& states,
                           SizeTable& table) {
  std::set<std::string> totals = states.totals;
  if (std::ranges::none_of(unbound,
                           [&](const std::string& name) { return totals.contains(name); })) {
    for (const States::Pair& pair : states.pairs()) {
      for (const std::string& name : SymbolicNames(*pair.input)) std::erase(unbound, name);
    }
    if (unbound.size() == 1) totals.insert(unbound[0]);
  }
  const Dim length = extents_.at(states.lengths[0]);
  bool is_circular = false;
  if (states.growth) {
    states.growth->SubstituteSizes([&](int size) {
      is_circular |= size >= std::ssize(table.sizes);
      return std::nullopt;
    });
  }
  if (is_circular) return;
  const Dim total =
      states.growth ? length + Dim(*states.growth, &table)
                    : AddSize({.name = "total", .low = 1, .high = 2 * length.range().high}, table);
  for (const std::string& name : totals) extents_[name] = total;
}

bool Dimensions::IsAxisOf(const std::string& name, const Declaration& declaration, size_t axis,
                          const Dim& extent) const {
  const auto bound = extents_.find(name);
  if (bound != extents_.end() && !extent.fixed() && extent == bound->second) return true;
  return declaration.shape && axis < declaration.shape->size() &&
         DimensionName(declaration, axis) == name;
}

std::optional<Shape> Dimensions::ShapeOf(const Declaration& declaration) const {
  if (!declaration.shape) return std::nullopt;
  Shape shape;
  for (const Dimension& dimension : *declaration.shape) {
    const auto bound = extents_.find(DimensionName(declaration, shape.size()));
    if (dimension.extent < 0 && bound == extents_.end()) return std::nullopt;
    shape.push_back(dimension.extent < 0 ? bound->second : Dim(dimension.extent));
  }
  return shape;
}

}  // namespace hone::importer
