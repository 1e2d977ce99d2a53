#include "coordinator/space/core/knobs.h"

#include <algorithm>
#include <cstdlib>
#include <numeric>

#include "absl/strings/str_cat.h"

namespace hone::space {

Formula KnobScope::operator()(const std::string& name, int64_t initial,
                              std::vector<int64_t> values) const {
  constexpr int kMaxPartsWithKnobs = 8;
  const auto nearest = [&] {
    return std::ranges::min(values, {}, [&](int64_t value) { return std::abs(value - initial); });
  };
  if (rank >= kMaxPartsWithKnobs) return nearest();
  std::ranges::sort(values);
  values.erase(std::unique(values.begin(), values.end()), values.end());
  if (values.size() == 1) return values[0];
  return builder.AddKnob({rank == 0 ? name : absl::StrCat(name, rank + 1), values, nearest()});
}

std::vector<int64_t> UpTo(int64_t last) {
  std::vector<int64_t> values(std::max<int64_t>(last, 1));
  std::iota(values.begin(), values.end(), 1);
  return values;
}

std::vector<int64_t> GeometricSteps(int64_t last, int64_t unit) {
  std::vector<int64_t> values = {std::max<int64_t>(last, 1)};
  for (int64_t power = 1; power < last; power *= 2) {
    for (const int64_t value : {power, 3 * power, unit * power, 3 * unit * power}) {
      if (value < last) values.push_back(value);
    }
  }
  return values;
}

Formula PartSize(int64_t extent, const Formula& parts, const Formula& unit) {
  return unit.AsNumber() == 1 ? CeilDiv(extent, parts) : CeilDiv(extent, parts * unit) * unit;
}

}  // namespace hone::space
