#pragma once

#include <vector>

#include "common/index/index.h"

// These functions multiply and divide indices by sizes, as the strides and the reshapes of tensors
// with sizes do. The algebra still never multiplies two variables.

namespace hone {

// Returns the product with its brackets multiplied out. At most one of the two may use a variable.
Index Product(const Index& a, const Index& b);

// These are // and % by an index that uses no variable. A divisor below 1 counts as 1.
Index Quotient(const Index& a, const Index& divisor);
Index Remainder(const Index& a, const Index& divisor);

// These convert between an atom and its factors, none of which is a product.
std::vector<Index::Atom> FactorsOf(const Index::Atom& atom);
Index ProductOf(std::vector<Index::Atom> factors);

// Writes `a` as `whole * divisor + rest`, as one divides polynomials. So `b*L + i` over L is b,
// with the rest i. Nothing is promised about the rest's range.
struct Division {
  Index whole;
  Index rest;
};
Division LongDivision(const Index& a, const Index& divisor);

// Puts each `L*(x // L) + x % L` of the index back together as x.
Index JoinQuotients(const Index& index);

}  // namespace hone
