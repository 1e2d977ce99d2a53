#pragma once

#include "common/value/value.h"

namespace hone {

// Returns pow(base, exponent) as products, a quotient and a square root, or null if the exponent is
// not a small multiple of one half. The result keeps pow's error bound and its special values.
//
// Its last bits differ from those of pow. It may therefore replace pow only where the workload
// itself has the number, and not where some schedule happens to make the exponent constant.
Value SpellOutPower(const Value& base, double exponent);

}  // namespace hone
