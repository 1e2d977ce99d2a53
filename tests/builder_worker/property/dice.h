#pragma once

#include <algorithm>
#include <cstdint>
#include <random>

namespace hone {

class Dice {
 public:
  explicit Dice(uint64_t seed) : random_(seed) {}

  int Between(int low, int high) { return low + static_cast<int>(random_() % (high - low + 1)); }
  bool OneIn(int count) { return Between(1, count) == 1; }

  template <typename Items>
  auto Pick(const Items& items) {
    return items[Between(0, static_cast<int>(items.size()) - 1)];
  }
  template <typename Items>
  void Shuffle(Items& items) {
    std::ranges::shuffle(items, random_);
  }

 private:
  std::mt19937_64 random_;
};

}  // namespace hone
