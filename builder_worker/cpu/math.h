#pragma once

#include "builder_worker/cpu/real.h"

// These emit the language's functions of f32 and f64, as vector code for any x86-64. Unless it says
// otherwise, each is within 3 units in the last place everywhere, subnormal results included. All
// treat zeros, infinities and NaN as C does, and no lane's result depends on another lane.

namespace hone::math {

Real Exp(Real x);
Real Expm1(Real x);
Real Log(Real x);
Real Log1p(Real x);
Real Tanh(Real x);
Real Atan(Real x);
Real Erf(Real x);
Real Erfc(Real x);  // This is within 8 units.

// This is within 1 + |log of the result| / 16 units. A whole power of a whole number is exact if
// the type can hold it.
Real Pow(Real x, Real y);

// These are exact.
Real Floor(Real x);
Real Ceil(Real x);
Real Round(Real x);

// These three branch to slower code for huge arguments, so they leave the builder in a new block.
Real Sin(Real x);
Real Cos(Real x);
Real Fmod(Real x, Real y);  // This is exact.

}  // namespace hone::math
