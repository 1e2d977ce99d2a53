#include "common/plan/core/inverse.h"

#include <algorithm>

#include "common/value/inliner.h"

namespace hone {
namespace {

// One digit of one of the reader's axes, which is `((axis + offset) // unit) % radix`.
struct AxisDigit {
  Var axis = 0;
  int64_t offset = 0;
  int64_t unit = 1;
  int64_t radix = 1;
  Index written;  // The read has the digit in this form.
  Index value;    // This is the digit in terms of the source's axes.
};

// Guesses the digit that an atom is. The caller must check the guess.
std::optional<AxisDigit> DigitOf(const Index::Atom& atom, const Facts& facts) {
  AxisDigit digit{.written = Index::Of({atom, 1})};
  digit.radix = facts.RangeOf(digit.written).high + 1;
  const Index::Atom* inner = &atom;
  for (; inner->kind != Index::Atom::Kind::kVar; inner = &inner->left->terms()[0].atom) {
    if (inner->divisor == 0) return std::nullopt;
    if (inner->kind == Index::Atom::Kind::kDiv) digit.unit *= inner->divisor;
    digit.offset = inner->left->constant();
  }
  digit.axis = inner->var;
  return digit;
}

}  // namespace

std::optional<Inverse> Invert(const ValueNode& read, const Tensor& source, const Tensor& reader) {
  const Facts facts = AxisFacts(reader.stage->axes);
  std::vector<std::vector<AxisDigit>> digits(reader.rank());
  for (int axis = 0; axis < source.rank(); ++axis) {
    const ValueNode& index = *read.operands[axis];
    if (index.kind != ValueNode::Kind::kIndex || index.index.constant() != 0) return std::nullopt;
    std::vector<Index::Term> terms(index.index.terms().begin(), index.index.terms().end());
    std::ranges::sort(terms, {}, &Index::Term::coefficient);
    int64_t weight = 1;
    for (const auto& [atom, coefficient] : terms) {
      std::optional<AxisDigit> digit = DigitOf(atom, facts);
      if (!digit || digit->radix < 1 || coefficient != weight) return std::nullopt;
      digit->value = FloorMod(FloorDiv(Index::Of(axis), weight), digit->radix);
      if (digit->radix > source.shape[axis] / weight) return std::nullopt;
      weight *= digit->radix;
      digits[digit->axis].push_back(*std::move(digit));
    }
    if (weight != source.shape[axis]) return std::nullopt;
  }

  const Facts of_source = AxisFacts(source.Axes());
  Inverse inverse;
  for (int axis = 0; axis < reader.rank(); ++axis) {
    std::ranges::sort(digits[axis], {}, &AxisDigit::unit);
    const int64_t offset = digits[axis].empty() ? 0 : digits[axis][0].offset;
    Index position = -offset;
    int64_t unit = 1;
    for (const AxisDigit& digit : digits[axis]) {
      const Index meant = FloorMod(FloorDiv(Index::Of(axis) + offset, unit), digit.radix);
      if (facts.Simplify(meant) != digit.written) return std::nullopt;
      position = position + digit.value * unit;
      unit *= digit.radix;
    }
    const int64_t end = offset + reader.shape[axis];
    if (offset < 0 || unit < end) return std::nullopt;
    if (offset > 0) inverse.domain.push_back(Condition::AtMost(0, position));
    const Condition within = Condition::Below(position, reader.Length(axis));
    if (within.HasSizes() ? of_source.Decide({of_source.Simplify(within.slack)}) != true
                          : unit > end) {
      inverse.domain.push_back(within);
    }
    inverse.position.push_back(std::move(position));
  }
  return inverse;
}

}  // namespace hone
