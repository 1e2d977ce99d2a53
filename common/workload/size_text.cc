#include "common/workload/size_text.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "common/workload/sizes.h"

namespace hone {

bool IsSizeText(std::string_view text) {
  return text.find("..") != std::string_view::npos || text.find('@') != std::string_view::npos;
}

absl::StatusOr<Size> ParseSizeText(const std::string& name, std::string_view text,
                                   const std::optional<Size>& declared) {
  const std::vector<std::string> parts = absl::StrSplit(std::string(text), absl::MaxSplits('@', 1));
  const std::pair<std::string, std::string> ends =
      absl::StrSplit(parts[0], absl::MaxSplits("..", 1));
  Size size = declared.value_or(Size{name});
  size.typical.clear();
  if (parts[0].empty() && !declared) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "%1$s is not a size; give it a range, as in %1$s=1..512%2$s", name, std::string(text)));
  }
  bool numbers = parts[0].empty() || (absl::SimpleAtoi(ends.first, &size.low) &&
                                      absl::SimpleAtoi(ends.second, &size.high));
  if (parts.size() > 1) {
    for (const absl::string_view value : absl::StrSplit(parts[1], ',')) {
      numbers = numbers && absl::SimpleAtoi(value, &size.typical.emplace_back());
    }
  }
  if (numbers) return CheckSize(std::move(size));
  return absl::InvalidArgumentError(
      absl::StrFormat("%1$s=%2$s: a size has whole numbers up to %3$d, as in %1$s=1..512 or "
                      "%1$s=1..512@24,128",
                      name, std::string(text), kLargestSize));
}

absl::StatusOr<Size> CheckSize(Size size) {
  const auto refuse = [&](const std::string& reason) {
    return absl::InvalidArgumentError(absl::StrFormat("%s: %s", RangesText({&size, 1}), reason));
  };
  if (size.low > size.high) return refuse("the range is empty");
  if (size.low < 0) return refuse("a size cannot be negative");
  if (size.high == 0) return refuse("the range must reach 1 or more");
  if (size.high > kLargestSize) return refuse(absl::StrFormat("the limit is %d", kLargestSize));
  std::ranges::sort(size.typical);
  size.typical.erase(std::ranges::unique(size.typical).begin(), size.typical.end());
  if (size.typical.size() > kMostTypicalValues) {
    return refuse(absl::StrFormat("the limit is %d typical values", kMostTypicalValues));
  }
  for (const int64_t value : size.typical) {
    if (value < size.low || value > size.high) {
      return refuse(absl::StrFormat("the value %d is out of this range", value));
    }
  }
  return size;
}

}  // namespace hone
