#include "client/onnx/dim.h"

#include <algorithm>
#include <set>

#include "absl/strings/str_join.h"
#include "client/onnx/refusal.h"
#include "common/index/products.h"
#include "common/workload/scalar.h"
#include "common/workload/sizes.h"
#include "common/workload/to_index.h"

namespace hone::importer {
namespace {

// A number that meets a size is held within this, as the end of a slice may need to be.
constexpr int64_t kFarOut = int64_t{1} << 60;

Index Held(const Index& index) {
  return index.AsConstant() ? std::clamp(index.constant(), -kFarOut, kFarOut) : index;
}

Range GapOf(const Dim& a, const Dim& b) {
  return Facts().RangeOf(Held(a.index()) - Held(b.index()));
}

}  // namespace

Dim::Dim(const Index& index, SizeTable* table)
    : index_(Facts().Simplify(index)), table_(index_.HasSizes() ? table : nullptr) {}

Dim::operator int64_t() const {
  if (!fixed()) Refuse();
  return index_.constant();
}

Range Dim::range() const {
  return fixed() ? Range{index_.constant(), index_.constant()} : Facts().RangeOf(index_);
}

std::string Dim::text() const {
  if (fixed()) return absl::StrCat(index_.constant());
  const std::string text = LengthText(index_, table_->sizes);
  return text.find_first_of(" *-") == std::string::npos ? text : "(" + text + ")";
}

void Dim::Refuse() const { throw BadModel(Advice()); }

std::string Dim::Advice() const {
  std::set<int> used;
  index_.SubstituteSizes([&](int size) {
    used.insert(size);
    return std::nullopt;
  });
  std::vector<std::string> names;
  std::vector<std::string> examples;
  for (const int size : used) {
    if (table_->sizes[size].decided_by) {
      return "it cannot take the extent '" + table_->names[size] + "', which data decides";
    }
    names.push_back(table_->names[size]);
    examples.push_back(absl::StrCat(names.back(), "=", table_->sizes[size].high));
  }
  return absl::StrCat("it cannot keep the dimension '", absl::StrJoin(names, "' or '"),
                      "' symbolic; fix it at one value, as in ", absl::StrJoin(examples, " "),
                      ", or narrow its range");
}

bool Dim::Below(const Dim& other) const {
  if (fixed() && other.fixed()) return index_.constant() < other.index_.constant();
  const Range gap = GapOf(*this, other);
  if (gap.low < 0 && gap.high >= 0) (fixed() ? other : *this).Refuse();
  return gap.high < 0;
}

Dim Dim::Apply(Op op, const Dim& a, const Dim& b) {
  if (a.fixed() && b.fixed()) {
    return ApplyToIntegers(op, Type::kI64, a.index_.constant(), b.index_.constant());
  }
  const Dim& sized = a.fixed() ? b : a;
  if (op == Op::kMul && !(a.index_.IsSmall() && b.index_.IsSmall())) sized.Refuse();
  if (!b.fixed() && (op == Op::kFloorDiv || op == Op::kFloorMod)) {
    const auto [whole, rest] = LongDivision(a.index_, b.index_);
    if (rest == 0) return {op == Op::kFloorDiv ? whole : rest, sized.table_};
  }
  const std::optional<Index> result = ApplyToIndices(op, Held(a.index_), Held(b.index_), {});
  if (!result) sized.Refuse();
  return {*result, sized.table_};
}

bool NeverAbove(const Dim& a, const Dim& b) { return GapOf(a, b).high <= 0; }

bool Agree(const Dim& a, const Dim& b) {
  if (a == b) return true;
  const Range gap = GapOf(a, b);
  if (gap.low > 0 || gap.high < 0) return false;
  if (a.fixed() || b.fixed()) (a.fixed() ? b : a).Refuse();
  SizeTable& table = *a.table();
  const auto same = [&](const SizeCheck& check) {
    return check.left - check.right == a.index() - b.index();
  };
  if (std::ranges::none_of(table.checks, same))
    table.checks.push_back({a.index(), b.index(), table.node});
  return true;
}

}  // namespace hone::importer
