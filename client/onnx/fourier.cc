#include "client/onnx/fourier.h"

#include <algorithm>
#include <bit>
#include <functional>
#include <numbers>
#include <optional>

#include "client/onnx/refusal.h"
#include "client/onnx/stages.h"

namespace hone::importer {
namespace {

// Each step of a transform is a matrix product, whose size is the step's radix. Large radices take
// more arithmetic than small ones, but fill whole vectors and go through memory less often.
constexpr int64_t kUsualRadix = 32;
constexpr int64_t kLargestRadix = 128;
constexpr int64_t kLongestSignal = 1 << 28;

// Returns radices of about equal size whose product is `length`, or nothing if it has a prime
// factor that is too large to be one.
std::optional<Numbers> RadicesOf(int64_t length) {
  if (length <= 2 * kUsualRadix) return Numbers{length};
  Numbers radices;
  for (int64_t reach = 1; reach < length; reach *= kUsualRadix) radices.push_back(1);
  Numbers primes;
  for (int64_t prime = 2; prime <= kLargestRadix; ++prime) {
    for (; length % prime == 0; length /= prime) primes.push_back(prime);
  }
  if (length > 1) return std::nullopt;
  std::ranges::reverse(primes);
  for (const int64_t prime : primes) *std::ranges::min_element(radices) *= prime;
  std::erase(radices, 1);
  std::ranges::sort(radices, std::greater());
  return radices;
}

// Returns the text of exp(-2 pi i turns / period), or of its conjugate, as a matrix that multiplies
// a complex number: the entry that takes the part `from` to the part `to`. It is in f64.
std::string RotationEntry(const std::string& turns, const Dim& period, bool conjugate,
                          const std::string& from, const std::string& to) {
  const std::string angle = Format("f64(($0) % $1) * $2 / $1", turns, period,
                                   Number((conjugate ? 2 : -2) * std::numbers::pi));
  return Format("(cos($0) if $1 == $2 else sin($0) * ($2 - $1))", angle, from, to);
}

// Returns the text of the part `part` of the product of two complex numbers. Each is given as a
// function from the index of a part to its text, and the left one may have only a real part.
using ComplexText = absl::FunctionRef<std::string(const std::string&)>;
std::string ComplexProduct(ComplexText left, bool left_is_real, ComplexText right,
                           const std::string& part) {
  std::string product = left("0") + " * " + right(part);
  if (left_is_real) return product;
  return Format("$0 + $1 * $2 * (2 * $3 - 1)", product, left("1"), right("1 - " + part), part);
}

// Multiplies each signal by `factors`, which is one complex signal, and keeps this many samples and
// parts.
const Value& Modulated(WorkloadWriter& writer, const Value& x, const Value& factors,
                       const Dim& samples, int64_t parts) {
  const Shape shape = Joined(Part(x.shape, 0, x.rank() - 2), {samples, parts});
  const Indices own = OwnAxes(shape.size());
  const Indices at = Part(own, 0, own.size() - 1);
  return writer.Compute(
      shape, ComplexProduct([&](const std::string& part) { return x(Joined(at, {part})); },
                            x.shape.back() == 1,
                            [&](const std::string& part) { return factors({at.back(), part}); },
                            own.back()));
}

// This is Cooley and Tukey's method. With n = r m, a step makes m transforms of length r from
// samples that are m apart, and multiplies the results by twiddle factors. That leaves r signals of
// length m, so the step adds an axis to those that count signals.
const Value& ByFactors(WorkloadWriter& writer, const Value& signal, const Numbers& radices,
                       const FourierTransform& transform) {
  const int batch = signal.rank() - 2;
  const int64_t whole = signal.shape[batch];
  const Value* x = &signal;
  int64_t length = whole;
  for (size_t step = 0;; ++step) {
    const int64_t radix = radices[step];
    const int64_t rest = length / radix;
    const bool last = step + 1 == radices.size();
    const int64_t results = last ? int64_t{Ceiling(transform.kept, whole / radix)} : radix;
    const int64_t parts = last ? transform.parts : 2;

    // A row of the matrix has the real parts of all results, and then their imaginary parts.
    const Indices entry = OwnAxes(3);
    const Indices result = Unflatten(entry[2], {parts, results});
    const Value& matrix =
        writer.Compute({radix, x->shape.back(), parts * results},
                       Cast(x->type, Cat(RotationEntry(Cat(entry[0], " * (", result[1], ")"), radix,
                                                       transform.inverse, entry[1], result[0]),
                                         " / ", last && transform.inverse ? whole : 1)));
    const Shape signals = Part(x->shape, 0, x->rank() - 2);
    const size_t count = signals.size();
    const Indices own = OwnAxes(count + 3);
    Product product = {x, &matrix, Joined(signals, {rest, parts * results})};
    const std::string sample = product.terms.Add(radix);
    const std::string part = product.terms.Add(x->shape.back());
    product.left_at = Joined(Part(own, 0, count), {Plus(Times(sample, rest), own[count]), part});
    product.right_at = {sample, part, own[count + 1]};
    const Value& sums = product.Sum(writer);

    if (last) {
      // The first step's axis is the lowest digit of a result's number.
      const Indices at = OwnAxes(batch + 2);
      Shape digits = Joined(Part(signals, batch), {results});
      std::ranges::reverse(digits);
      Indices place = Unflatten(at[batch], digits);
      const std::string column = Plus(Times(at.back(), results), place[0]);
      std::ranges::reverse(place);
      place.back() = "0";
      return writer.Compute(Joined(Part(signals, 0, batch), {transform.kept, parts}),
                            sums(Joined(Joined(Part(at, 0, batch), place), {column})));
    }

    const Value& twiddles = writer.Compute(
        {rest, 2, radix}, Cast(x->type, RotationEntry(entry[0] + " * " + entry[2], length,
                                                      transform.inverse, "0", entry[1])));
    const std::string& column = own[count + 2];
    const Value& turned = writer.Compute(
        Joined(signals, {rest, 2, radix}),
        ComplexProduct(
            [&](const std::string& half) {
              return sums(Joined(Part(own, 0, count + 1), {Plus(Times(half, radix), column)}));
            },
            false, [&](const std::string& half) { return twiddles({own[count], half, column}); },
            own[count + 1]));
    const int first = static_cast<int>(count);
    x = &Transposed(writer, turned, Joined(AxisRun(0, first), {first + 2, first, first + 1}));
    length = rest;
  }
}

// This is Bluestein's method. Since j k = (j^2 + k^2 - (k - j)^2) / 2, a transform is a convolution
// with a chirp, which transforms of any longer length can compute.
const Value& ByConvolution(WorkloadWriter& writer, const Value& x,
                           const FourierTransform& transform) {
  const Dim& length = x.shape[x.rank() - 2];
  const int64_t most_kept = transform.kept.range().high;
  const auto period =
      static_cast<int64_t>(std::bit_ceil<uint64_t>(length.range().high + most_kept - 1));
  const Indices own = OwnAxes(2);
  const auto chirp = [&](const Dim& samples, const std::string& place, bool conjugate,
                         const Dim& divisor) -> const Value& {
    const std::string entry =
        RotationEntry(Format("$0 * $0", place), 2 * length, conjugate, "0", own[1]);
    return writer.Compute({samples, 2}, Cast(x.type, Cat(entry, " / ", divisor)));
  };
  const std::string lag = Format("($0 if $0 < $1 else $2 - $0)", own[0], most_kept, period);
  const Value& filter =
      Transformed(writer, chirp(period, lag, !transform.inverse, 1), {.kept = period});
  const Value& chirped =
      Modulated(writer, x, chirp(length, own[0], transform.inverse, 1), length, 2);
  const Value& spectrum =
      Transformed(writer, Padded(writer, chirped, {{period}, {2}}, "0"), {.kept = period});
  const Value& convolved = Transformed(writer, Modulated(writer, spectrum, filter, period, 2),
                                       {.inverse = true, .kept = most_kept});
  const Dim divisor = transform.inverse ? length : Dim(1);
  return Modulated(writer, convolved, chirp(transform.kept, own[0], transform.inverse, divisor),
                   transform.kept, transform.parts);
}

}  // namespace

const Value& Transformed(WorkloadWriter& writer, const Value& signal,
                         const FourierTransform& transform) {
  const Dim& length = signal.shape[signal.rank() - 2];
  Require(IsFloat(signal.type), "its signal is not of floats");
  Require(NeverAbove(1, length), "its signal has a length of $0", length.range().low);
  Support(NeverAbove(length, kLongestSignal), "its transform is longer than 2^28");
  const std::optional<Numbers> radices = length.fixed() ? RadicesOf(length) : std::nullopt;
  return radices ? ByFactors(writer, signal, *radices, transform)
                 : ByConvolution(writer, signal, transform);
}

}  // namespace hone::importer
