#pragma once

#include <algorithm>
#include <cstdint>
#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/numbers.h"

namespace hone {

// A page ends once it passes this, which keeps it within a gRPC client's usual limit.
inline constexpr size_t kPageBytes = 1 << 20;

struct Page {
  int size;
  int64_t token;  // This is the `seq` of the last item of the page before.
};

// `first_token` stands for an empty one.
template <typename Request>
absl::StatusOr<Page> ReadPage(const Request& request, int64_t first_token) {
  Page page{.size = request.page_size() == 0 ? 100 : std::min(request.page_size(), 1'000),
            .token = first_token};
  if (page.size < 0) return absl::InvalidArgumentError("page_size cannot be negative");
  if (!request.page_token().empty() && !absl::SimpleAtoi(request.page_token(), &page.token)) {
    return absl::InvalidArgumentError("page_token is not one that this service gave");
  }
  return page;
}

}  // namespace hone
