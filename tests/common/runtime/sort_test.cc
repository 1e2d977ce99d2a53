#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <random>
#include <vector>

#include "common/kernel/abi.h"
#include "common/runtime/runtime.h"

namespace hone {
namespace {

// The keys are spread widely, repeat often, rise or fall, and now and then are extreme.
template <typename Key>
std::vector<Key> DrawKeys(int64_t length, std::mt19937_64& random) {
  using Limits = std::numeric_limits<Key>;
  const Key extremes[] = {Limits::quiet_NaN(), Limits::lowest(), Limits::max(), -Key{0},
                          Limits::infinity()};
  const uint64_t pattern = random() % 4;
  const uint64_t rarity = 2 + (random() % 200);
  std::vector<Key> keys;
  for (int64_t i = 0; i < length; ++i) {
    const int64_t plain[] = {static_cast<int32_t>(random()), static_cast<int64_t>(random() % 5) - 2,
                             i, -i};
    keys.push_back(random() % rarity == 0 ? extremes[random() % 5]
                                          : static_cast<Key>(plain[pattern]));
  }
  return keys;
}

template <typename Key>
void ExpectStableOrders(SortKey kind) {
  std::mt19937_64 random(static_cast<uint64_t>(kind));
  for (int round = 0; round < 400; ++round) {
    const auto length = static_cast<int64_t>(1 + (random() % (round % 2 == 0 ? 3000 : 100)));
    const int64_t count = std::max<int64_t>(length >> (random() % 8), 1);
    const std::vector<Key> keys = DrawKeys<Key>(length, random);
    std::vector<int32_t> expected(length);
    std::iota(expected.begin(), expected.end(), 0);
    std::ranges::stable_sort(expected, [&](int32_t a, int32_t b) {
      return keys[a] < keys[b] || (std::isnan(keys[b]) && !std::isnan(keys[a]));
    });
    expected.resize(count);
    std::vector<int32_t> order(count);
    std::vector<__uint128_t> work(SortWorkBytes(sizeof(Key), length, count) / sizeof(__uint128_t));
    HoneV1Sort(keys.data(), static_cast<int32_t>(kind), length, order.data(), count, work.data());
    ASSERT_EQ(order, expected) << count << " of " << length;
  }
}

TEST(SortTest, GivesTheStartOfAStableSortForEachTypeOfKey) {
  ExpectStableOrders<float>(SortKey::kF32);
  ExpectStableOrders<double>(SortKey::kF64);
  ExpectStableOrders<int32_t>(SortKey::kI32);
  ExpectStableOrders<int64_t>(SortKey::kI64);
}

}  // namespace
}  // namespace hone
