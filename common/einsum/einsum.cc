#include "common/einsum/einsum.h"

#include <algorithm>
#include <limits>
#include <set>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "common/base/status.h"

namespace hone {
namespace {

constexpr size_t kMaxEquationBytes = 4096;
constexpr size_t kMaxOperands = 64;
constexpr size_t kMaxOperandRank = 12;

template <typename... Arguments>
absl::Status BadEinsum(const absl::FormatSpec<Arguments...>& format, const Arguments&... values) {
  return absl::InvalidArgumentError("einsum: " + absl::StrFormat(format, values...));
}

// The letters of one operand or of the output, on either side of its "...".
struct Subscripts {
  std::string before;
  bool has_dots = false;
  std::string after;

  size_t letters() const { return before.size() + after.size(); }

  // Returns the axes' names, with "..." expanded to the last `dots` of the equation's `all_dots`
  // broadcast dimensions.
  std::vector<std::string> Names(size_t dots, size_t all_dots) const {
    std::vector<std::string> names;
    for (const char letter : before) names.emplace_back(1, letter);
    for (size_t i = all_dots - dots; i < all_dots; ++i) names.push_back(absl::StrCat("dim", i));
    for (const char letter : after) names.emplace_back(1, letter);
    return names;
  }
};

absl::StatusOr<Subscripts> ReadSubscripts(const std::string& text) {
  const size_t dots = text.find("...");
  Subscripts subscripts = {.before = text.substr(0, dots), .has_dots = dots != std::string::npos};
  if (subscripts.has_dots) subscripts.after = text.substr(dots + 3);
  if (!std::ranges::all_of(subscripts.before + subscripts.after, absl::ascii_isalpha)) {
    return BadEinsum("'%s' must be made of the letters a-z and A-Z, and at most one '...'",
                     absl::Utf8SafeCEscape(text));
  }
  return subscripts;
}

// Returns the output of an equation that has no "->": "...", and then the letters that appear only
// once, in ASCII order.
Subscripts ImpliedOutput(const std::string& operands) {
  Subscripts output = {.has_dots = true};
  for (const char letter : std::set<char>(operands.begin(), operands.end())) {
    if (absl::ascii_isalpha(letter) && std::ranges::count(operands, letter) == 1) {
      output.after += letter;
    }
  }
  return output;
}

int AxisNamed(const Einsum& einsum, const std::string& name) {
  return static_cast<int>(std::ranges::find(einsum.axes, name, &Axis::name) - einsum.axes.begin());
}

absl::Status AddOperand(const std::vector<std::string>& names, const std::vector<int64_t>& shape,
                        Einsum& einsum) {
  std::vector<int>& operand = einsum.operands.emplace_back();
  for (size_t i = 0; i < names.size(); ++i) {
    if (shape[i] < 1) return BadEinsum("an extent is at least 1, not %d", shape[i]);
    operand.push_back(AxisNamed(einsum, names[i]));
    if (operand.back() == std::ssize(einsum.axes)) einsum.axes.push_back({names[i], shape[i]});
    int64_t& extent = einsum.axes[operand.back()].extent;
    // An extent of 1 broadcasts against another operand, but not along a diagonal.
    const int64_t own = shape[std::ranges::find(names, names[i]) - names.begin()];
    if (own != shape[i] || (extent != shape[i] && extent != 1 && shape[i] != 1)) {
      return BadEinsum("%s is %d in shape %d, [%s], but %d before that",
                       names[i].size() == 1 ? "'" + names[i] + "'" : "a dimension of '...'",
                       shape[i], einsum.operands.size(), absl::StrJoin(shape, ", "),
                       own != shape[i] ? own : extent);
    }
    extent = std::max(extent, shape[i]);
  }
  return absl::OkStatus();
}

absl::Status SetOutput(const std::vector<std::string>& names, Einsum& einsum) {
  for (const std::string& name : names) {
    if (std::ranges::count(names, name) > 1) return BadEinsum("the output has '%s' twice", name);
    einsum.output.push_back(AxisNamed(einsum, name));
    if (einsum.output.back() == std::ssize(einsum.axes)) {
      return BadEinsum("the output has '%s', which no operand has", name);
    }
  }
  return absl::OkStatus();
}

// Writes the workload source of an einsum, with a stage for each partial sum.
class EinsumWriter {
 public:
  EinsumWriter(const Einsum& einsum, Type type) : einsum_(einsum), type_(type) {}

  std::string Write(std::span<const std::vector<int64_t>> shapes) {
    for (size_t i = 0; i < shapes.size(); ++i) AddInput(einsum_.operands[i], shapes[i]);
    const bool computes = factors_.size() > 1 || !Summed(factors_[0].axes, einsum_.output).empty();
    const Type wide = SizeOf(type_) == 1 ? Type::kI32 : ComputeType(type_);
    const bool widens = computes && wide != type_;
    if (widens) {
      for (Factor& factor : factors_) factor.text = Cast(wide, factor.text);
    }
    if (factors_.size() > 1) SumLoneAxes();
    while (factors_.size() > 2) MultiplyCheapestPair();

    Factor last = factors_.size() == 1 ? factors_[0] : Product(factors_[0], factors_[1]);
    if (widens && IsFloat(type_)) {
      last = AddStage("", "Wide", einsum_.output, last);
      last.text = Cast(type_, last.text);
    }
    AddStage("output ", "Out", einsum_.output, last);
    return source_;
  }

 private:
  // One factor of the product: its source text, and the axes that it varies with.
  struct Factor {
    std::string text;
    std::vector<int> axes;
  };

  static std::string Cast(Type type, const std::string& text) {
    return absl::StrCat(std::string(TypeName(type)), "(", text, ")");
  }

  static void Include(std::vector<int>& axes, const std::vector<int>& more) {
    for (const int axis : more) {
      if (axis != Einsum::kBroadcast && std::ranges::count(axes, axis) == 0) axes.push_back(axis);
    }
  }

  static Factor Product(const Factor& left, const Factor& right) {
    Factor product = {absl::StrCat(left.text, " * ", right.text), left.axes};
    Include(product.axes, right.axes);
    return product;
  }

  static std::vector<int> Summed(std::vector<int> axes, const std::vector<int>& kept) {
    std::erase_if(axes, [&](int axis) { return std::ranges::count(kept, axis) > 0; });
    return axes;
  }

  // Returns a subscript list such as "[i, 0, j]", or with extents "[i:70, j:50]".
  std::string Brackets(const std::vector<int>& axes, bool with_extents) const {
    const auto write = [&](std::string* text, int axis) {
      absl::StrAppend(text, axis == Einsum::kBroadcast ? "0" : einsum_.axes[axis].name);
      if (with_extents) absl::StrAppend(text, ":", einsum_.axes[axis].extent);
    };
    return absl::StrCat("[", absl::StrJoin(axes, ", ", write), "]");
  }

  void AddInput(const std::vector<int>& operand, const std::vector<int64_t>& shape) {
    const std::string name = absl::StrCat("In", factors_.size());
    absl::StrAppend(&source_, "input ", name, ": ", std::string(TypeName(type_)), "[",
                    absl::StrJoin(shape, ", "), "]\n");
    factors_.push_back({name + Brackets(operand, /*with_extents=*/false)});
    Include(factors_.back().axes, operand);
  }

  // Writes a stage over the `kept` axes that sums `body` over its other axes. Returns a factor that
  // reads the new stage.
  Factor AddStage(const char* keyword, const std::string& name, const std::vector<int>& kept,
                  const Factor& body) {
    const std::vector<int> summed = Summed(body.axes, kept);
    absl::StrAppend(&source_, keyword, name, Brackets(kept, /*with_extents=*/true), " = ",
                    summed.empty() ? body.text
                                   : absl::StrCat("sum", Brackets(summed, /*with_extents=*/true),
                                                  "(", body.text, ")"),
                    "\n");
    return {name + Brackets(kept, /*with_extents=*/false), kept};
  }

  // Returns `body`, which replaces the factors `a` and `b`, summed over the axes that neither the
  // output nor any other factor needs.
  Factor SumWhatIsDone(const Factor& body, size_t a, size_t b) {
    std::vector<int> needed = einsum_.output;
    for (size_t i = 0; i < factors_.size(); ++i) {
      if (i != a && i != b) Include(needed, factors_[i].axes);
    }
    const std::vector<int> done = Summed(body.axes, needed);
    if (done.empty()) return body;
    return AddStage("", absl::StrCat("Part", parts_++), Summed(body.axes, done), body);
  }

  void SumLoneAxes() {
    for (size_t i = 0; i < factors_.size(); ++i) factors_[i] = SumWhatIsDone(factors_[i], i, i);
  }

  void MultiplyCheapestPair() {
    std::pair<size_t, size_t> cheapest = {0, 1};
    double least = std::numeric_limits<double>::infinity();
    for (size_t a = 0; a < factors_.size(); ++a) {
      for (size_t b = a + 1; b < factors_.size(); ++b) {
        std::vector<int> axes = factors_[a].axes;
        Include(axes, factors_[b].axes);
        double work = 1;
        for (const int axis : axes) work *= static_cast<double>(einsum_.axes[axis].extent);
        if (work >= least) continue;
        least = work;
        cheapest = {a, b};
      }
    }
    const auto [a, b] = cheapest;
    factors_[a] = SumWhatIsDone(Product(factors_[a], factors_[b]), a, b);
    factors_.erase(factors_.begin() + static_cast<ptrdiff_t>(b));
  }

  const Einsum& einsum_;
  const Type type_;
  std::vector<Factor> factors_;
  int parts_ = 0;
  std::string source_;
};

}  // namespace

absl::StatusOr<Einsum> ParseEinsum(std::string_view equation,
                                   std::span<const std::vector<int64_t>> shapes) {
  if (equation.size() > kMaxEquationBytes || shapes.size() > kMaxOperands) {
    return BadEinsum("the limits are %d characters and %d operands", kMaxEquationBytes,
                     kMaxOperands);
  }
  std::string text(equation);
  std::erase_if(text, absl::ascii_isspace);
  const std::vector<std::string> sides = absl::StrSplit(text, absl::MaxSplits("->", 1));
  const std::vector<std::string> terms = absl::StrSplit(sides[0], ',');
  if (terms.size() != shapes.size()) {
    return BadEinsum("each operand needs a shape; '%s' has %d, and the shapes number %d",
                     absl::Utf8SafeCEscape(text), terms.size(), shapes.size());
  }

  std::vector<Subscripts> operands;
  size_t all_dots = 0;
  for (size_t i = 0; i < terms.size(); ++i) {
    HONE_ASSIGN_OR_RETURN(operands.emplace_back(), ReadSubscripts(terms[i]));
    const size_t rank = shapes[i].size();
    const size_t letters = operands[i].letters();
    if (rank > kMaxOperandRank) {
      return BadEinsum("shape %d has rank %d, and the limit is %d", i + 1, rank, kMaxOperandRank);
    }
    if (rank < letters || (rank > letters && !operands[i].has_dots)) {
      return BadEinsum("'%s' does not fit shape %d, [%s], whose rank is %d", terms[i], i + 1,
                       absl::StrJoin(shapes[i], ", "), rank);
    }
    all_dots = std::max(all_dots, rank - letters);
  }

  Einsum einsum;
  for (size_t i = 0; i < operands.size(); ++i) {
    const size_t dots = shapes[i].size() - operands[i].letters();
    HONE_RETURN_IF_ERROR(AddOperand(operands[i].Names(dots, all_dots), shapes[i], einsum));
  }
  for (size_t i = 0; i < operands.size(); ++i) {
    for (size_t d = 0; d < shapes[i].size(); ++d) {
      int& axis = einsum.operands[i][d];
      if (shapes[i][d] != einsum.axes[axis].extent) axis = Einsum::kBroadcast;
    }
  }

  Subscripts output = ImpliedOutput(sides[0]);
  if (sides.size() == 2) {
    HONE_ASSIGN_OR_RETURN(output, ReadSubscripts(sides[1]));
  }
  HONE_RETURN_IF_ERROR(SetOutput(output.Names(output.has_dots ? all_dots : 0, all_dots), einsum));
  return einsum;
}

absl::StatusOr<std::string> EinsumSource(std::string_view equation,
                                         std::span<const std::vector<int64_t>> shapes, Type type) {
  HONE_ASSIGN_OR_RETURN(const Einsum einsum, ParseEinsum(equation, shapes));
  return EinsumWriter(einsum, type).Write(shapes);
}

}  // namespace hone
