#include "common/index/implied.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "common/index/products.h"

namespace hone {
namespace {

using Atom = Index::Atom;
using Kind = Index::Atom::Kind;

constexpr size_t kMostCornerAtoms = 8;

class Implier {
 public:
  Implier(Slacks known, RangeOfAtom range_of)
      : slacks_(known.begin(), known.end()), range_of_(range_of) {}

  // Adds what the definitions of the index's atoms say, from the inside out.
  void Define(const Index& index) {
    for (const auto& [atom, coefficient] : index.terms()) {
      if (!atom.left || !atom.HasSizes() || std::ranges::count(defined_, atom) > 0) continue;
      defined_.push_back(atom);
      Define(*atom.left);
      if (atom.right) Define(*atom.right);
      if (atom.left->IsSmall() && (!atom.right || atom.right->IsSmall())) Define(atom);
    }
  }

  // For each product of a variable and sizes, multiplies the variable's bounds by those sizes.
  void Scale(const Index& index) {
    for (const auto& [atom, coefficient] : index.terms()) {
      std::vector<Atom> sizes = FactorsOf(atom);
      const auto found = std::ranges::find_if(
          sizes, [](const Atom& factor) { return !Index::Of({factor, 1}).Vars().empty(); });
      if (sizes.size() < 2 || found == sizes.end()) continue;
      const Atom variable = std::move(*found);
      sizes.erase(found);
      if (std::ranges::any_of(sizes, [&](const Atom& a) { return range_of_(a).low < 0; })) continue;
      const Index scale = ProductOf(std::move(sizes));
      const Range range = range_of_(variable);
      std::vector<Index> bounds = {Index::Of({variable, 1}) - range.low,
                                   Index::Of({variable, -1}) + range.high};
      for (const auto& slack : slacks_) {
        if (std::ranges::count(slack->terms(), variable, &Index::Term::atom) > 0) {
          bounds.push_back(*slack);
        }
      }
      for (const Index& bound : bounds) {
        if (bound.IsSmall()) Add(Product(bound, scale), slacks_);
      }
    }
  }

  // The prover uses the last slacks first, so the definitions go before all others.
  std::vector<std::shared_ptr<const Index>> Finish() && {
    definitions_.insert(definitions_.end(), slacks_.begin(), slacks_.end());
    return std::move(definitions_);
  }

 private:
  static void Add(Index slack, std::vector<std::shared_ptr<const Index>>& list) {
    list.push_back(std::make_shared<const Index>(std::move(slack)));
  }

  void Define(const Atom& atom) {
    const Index self = Index::Of({atom, 1});
    if (atom.kind == Kind::kDiv) {
      Add(*atom.left - self * atom.divisor, definitions_);
      Add(self * atom.divisor + (atom.divisor - 1) - *atom.left, definitions_);
    } else if (atom.IsExtreme()) {
      const int64_t sign = atom.kind == Kind::kMin ? 1 : -1;
      Add((*atom.left - self) * sign, definitions_);
      Add((*atom.right - self) * sign, definitions_);
    } else if (atom.kind == Kind::kRemainder) {
      Add(*atom.right - 1 - self, slacks_);
    } else if (atom.kind == Kind::kQuotient) {
      for (const auto& slack : std::vector(slacks_)) {
        const Index end = *slack + *atom.left + 1;
        if (!end.Vars().empty()) continue;
        const Division division = LongDivision(end, *atom.right);
        if (division.rest == 0) Add(division.whole - 1 - self, slacks_);
      }
    }
  }

  std::vector<std::shared_ptr<const Index>> slacks_;
  std::vector<std::shared_ptr<const Index>> definitions_;
  std::vector<Atom> defined_;
  RangeOfAtom range_of_;
};

}  // namespace

std::vector<std::shared_ptr<const Index>> WithImplied(Slacks known, const Index& index,
                                                      RangeOfAtom range_of) {
  Implier implier(known, range_of);
  for (const auto& slack : known) implier.Define(*slack);
  implier.Define(index);
  implier.Scale(index);
  return std::move(implier).Finish();
}

std::optional<Range> RangeAtCorners(const Index& index, RangeOfAtom range_of) {
  std::vector<Atom> atoms;
  std::vector<Range> ranges;
  std::vector<unsigned> terms;  // Each has a bit for each of its factors.
  for (const Index::Term& term : index.terms()) {
    unsigned& bits = terms.emplace_back();
    for (const Atom& factor : FactorsOf(term.atom)) {
      const size_t position = std::ranges::find(atoms, factor) - atoms.begin();
      if (position == kMostCornerAtoms || (bits >> position & 1) != 0) return std::nullopt;
      bits |= 1U << position;
      if (position < atoms.size()) continue;
      atoms.push_back(factor);
      ranges.push_back(range_of(factor));
    }
  }
  Range range{Range::kUnbounded, -Range::kUnbounded};
  for (unsigned corner = 0; corner < 1U << atoms.size(); ++corner) {
    auto sum = static_cast<double>(index.constant());
    for (size_t term = 0; term < terms.size(); ++term) {
      auto product = static_cast<double>(index.terms()[term].coefficient);
      for (size_t i = 0; i < atoms.size(); ++i) {
        if ((terms[term] >> i & 1) == 0) continue;
        product *= static_cast<double>((corner >> i & 1) != 0 ? ranges[i].high : ranges[i].low);
      }
      sum += product;
      // A double holds whole numbers exactly up to 2^53.
      if (std::max(std::abs(product), std::abs(sum)) > 0x1p52) return std::nullopt;
    }
    range = {std::min(range.low, static_cast<int64_t>(sum)),
             std::max(range.high, static_cast<int64_t>(sum))};
  }
  return range;
}

}  // namespace hone
