#include "client/onnx/states.h"

#include <algorithm>
#include <tuple>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "client/onnx/dimensions.h"
#include "client/onnx/refusal.h"
#include "common/workload/size_text.h"

namespace hone::importer {
namespace {

// Returns what the '*' of a pattern stands for in a name, or nothing if the name does not match.
std::optional<std::string> StarIn(const std::string& pattern, const std::string& name) {
  const size_t star = pattern.find('*');
  if (star == std::string::npos)
    return name == pattern ? std::optional<std::string>("") : std::nullopt;
  if (name.size() + 1 < pattern.size() || !name.starts_with(pattern.substr(0, star)) ||
      !name.ends_with(pattern.substr(star + 1))) {
    return std::nullopt;
  }
  return name.substr(star, name.size() + 1 - pattern.size());
}

std::string FirstNames(const std::vector<Declaration>& declarations) {
  constexpr size_t kMostNamed = 5;
  std::vector<std::string> names;
  for (const Declaration& declaration : Part(declarations, 0, kMostNamed)) {
    names.push_back(Printable(declaration.name));
  }
  if (declarations.size() > kMostNamed) names.emplace_back("...");
  return absl::StrJoin(names, ", ");
}

// Returns text such as "'past', f32[batch, 3, length, 64]".
std::string Declared(const Declaration& declaration) {
  const std::optional<Type> type = declaration.type.held_as();
  std::string text = absl::StrCat("'", Printable(declaration.name), "', ",
                                  type ? std::string(TypeName(*type)) : "a type that hone lacks");
  if (!declaration.shape) return text;
  std::vector<std::string> extents;
  for (const auto& [extent, name] : *declaration.shape) {
    extents.push_back(extent >= 0 ? absl::StrCat(extent) : name.empty() ? "?" : Printable(name));
  }
  return absl::StrCat(text, "[", absl::StrJoin(extents, ", "), "]");
}

bool AreAlike(const Declaration& input, const Declaration& output) {
  const auto may_agree = [](const Dimension& a, const Dimension& b) {
    return a.extent < 0 || b.extent < 0 || a.extent == b.extent;
  };
  return input.type.code == output.type.code &&
         (!input.shape || !output.shape ||
          std::ranges::equal(*input.shape, *output.shape, may_agree));
}

// Returns the symbolic axis of an input that has the best claim to be the one that grows. Exporters
// name axes carelessly, so no one sign is enough. `shared` has the other inputs' dimensions.
int GrowingAxis(const States::Pair& pair, const std::set<std::string>& shared,
                const DimensionValues& values) {
  const Declaration& input = *pair.input;
  std::multimap<std::tuple<bool, bool, bool>, int> claims;
  for (int axis = 0; input.shape && axis < std::ssize(*input.shape); ++axis) {
    if ((*input.shape)[axis].extent >= 0) continue;
    const std::string name = DimensionName(input, axis);
    const bool renamed = !pair.output->shape || DimensionName(*pair.output, axis) != name;
    const bool has_range = values.contains(name) && IsSizeText(values.at(name));
    claims.emplace(std::tuple(!shared.contains(name), renamed, has_range), axis);
  }
  Require(!claims.empty(), "--state: the input $0, has no symbolic dimension that could grow",
          Declared(input));
  Require(claims.count(claims.rbegin()->first) == 1,
          "--state: several dimensions of the input $0, could grow; give a range to only the one "
          "that does",
          Declared(input));
  return claims.rbegin()->second;
}

}  // namespace

States::States(const Graph& graph, const std::map<std::string, std::string>& patterns,
               const DimensionValues& values) {
  std::vector<Declaration> given = graph.inputs;
  for (const StoredTensor& tensor : graph.initializers) {
    if (patterns.empty()) break;
    std::erase_if(given, [&](const Declaration& input) { return input.name == tensor.name; });
  }
  for (const auto& [from, to] : patterns) {
    const std::string flag = Printable(absl::StrCat("--state '", from, "=", to, "'"));
    const auto stars = std::ranges::count(from, '*');
    Require(stars <= 1 && stars == std::ranges::count(to, '*'),
            "$0: both sides have one '*', or neither has any", flag);
    const size_t earlier = pairs_.size();
    for (const Declaration& input : given) {
      const std::optional<std::string> star = StarIn(from, input.name);
      if (!star) continue;
      Join(graph, *std::ranges::find(graph.inputs, input.name, &Declaration::name),
           absl::StrReplaceAll(to, {{"*", *star}}));
    }
    Require(pairs_.size() > earlier, "$0 matches no input (the model has $1)", flag,
            FirstNames(given));
  }
  std::set<std::string> shared;
  for (const Declaration& input : given) {
    if (OfInput(input.name) != nullptr) continue;
    for (const std::string& name : SymbolicNames(input)) shared.insert(name);
  }
  for (Pair& pair : pairs_) {
    pair.axis = GrowingAxis(pair, shared, values);
    const std::string length = DimensionName(*pair.input, pair.axis);
    if (std::ranges::count(lengths, length) == 0) lengths.push_back(length);
    if (pair.output->shape) totals.insert(DimensionName(*pair.output, pair.axis));
  }
  for (const std::string& length : lengths) totals.erase(length);
}

void States::Join(const Graph& graph, const Declaration& input, const std::string& output_name) {
  const auto output = std::ranges::find(graph.outputs, output_name, &Declaration::name);
  Require(output != graph.outputs.end(),
          "--state joins the input '$0' to '$1', which is no output (the model has $2)",
          Printable(input.name), Printable(output_name), FirstNames(graph.outputs));
  Require(OfInput(input.name) == nullptr && OfOutput(output_name) == nullptr,
          "--state joins the input '$0' or the output '$1' twice", Printable(input.name),
          Printable(output_name));
  Require(AreAlike(input, *output), "--state joins unlike tensors: the input $0, and the output $1",
          Declared(input), Declared(*output));
  pairs_.push_back({&input, &*output});
}

const States::Pair* States::OfInput(const std::string& name) const {
  const auto found =
      std::ranges::find_if(pairs_, [&](const Pair& pair) { return pair.input->name == name; });
  return found == pairs_.end() ? nullptr : &*found;
}

const States::Pair* States::OfOutput(const std::string& name) const {
  const auto found =
      std::ranges::find_if(pairs_, [&](const Pair& pair) { return pair.output->name == name; });
  return found == pairs_.end() ? nullptr : &*found;
}

}  // namespace hone::importer
