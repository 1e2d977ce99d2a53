#include <algorithm>
#include <bit>
#include <cstdint>
#include <type_traits>
#include <utility>

#include "common/kernel/abi.h"
#include "common/runtime/runtime.h"

namespace hone {
namespace {

// Sorts one row. Each key that may be wanted becomes an entry: an unsigned number with the key's
// rank in its high half and its position in its low half. So no two entries are equal.
template <typename Key>
class RowSorter {
 public:
  RowSorter(const void* keys, int64_t length, int64_t count, void* work)
      : keys_(static_cast<const Key*>(keys)),
        length_(length),
        count_(count),
        capacity_(SortCapacity(length, count)),
        held_(static_cast<Entry*>(work)),
        spare_(held_ + capacity_) {}

  void Sort(int32_t* order) {
    if (count_ <= kMostInserted) {
      KeepByInsertion();
    } else {
      KeepInBatches();
      SortHeld();
    }
    for (int64_t i = 0; i < count_; ++i) order[i] = PositionOf(held_[i]);
  }

 private:
  using Rank = std::conditional_t<sizeof(Key) == 4, uint32_t, uint64_t>;
  using Entry = std::conditional_t<sizeof(Key) == 4, uint64_t, __uint128_t>;
  static constexpr int kBits = 8 * sizeof(Key);
  static constexpr int64_t kMostInserted = 16;
  static constexpr int kBlock = 16;

  // Ranks are in the order of the keys. All NaNs have the highest, and both zeros have the same.
  static Rank RankOf(Key key) {
    constexpr Rank kSign = Rank{1} << (kBits - 1);
    if constexpr (std::is_integral_v<Key>) {
      return static_cast<Rank>(key) ^ kSign;
    } else {
      const Rank bits = std::bit_cast<Rank>(key);
      const Rank size = bits & ~kSign;
      return __builtin_isnan(key) ? ~Rank{0} : bits == size ? kSign + size : kSign - size;
    }
  }

  Entry EntryAt(int64_t position) const {
    return Entry{RankOf(keys_[position])} << kBits | static_cast<Entry>(position);
  }
  static int32_t PositionOf(Entry entry) { return static_cast<int32_t>(entry); }

  // Skips the blocks of keys from `position` on that have none below the key of `limit`.
  int64_t Skip(int64_t position, Entry limit) const {
    const Key bound = keys_[PositionOf(limit)];
    for (; position + kBlock <= length_; position += kBlock) {
      int not_below = 0;
      for (int i = 0; i < kBlock; ++i) not_below += keys_[position + i] >= bound ? 1 : 0;
      if (not_below < kBlock) break;
    }
    return position;
  }

  // Puts an entry in its place among the first `size`, which are in order, by minima and maxima.
  // The greatest of them all is dropped.
  void Insert(Entry entry, int64_t size) {
    for (int64_t i = size - 1; i > 0; --i)
      held_[i] = std::max(held_[i - 1], std::min(held_[i], entry));
    held_[0] = std::min(held_[0], entry);
  }

  void KeepByInsertion() {
    for (int64_t i = 0; i < count_; ++i) {
      held_[i] = ~Entry{0};
      Insert(EntryAt(i), i + 1);
    }
    const Entry& limit = held_[count_ - 1];
    for (int64_t next = count_; (next = Skip(next, limit)) < length_;) {
      for (const int64_t end = std::min(next + kBlock, length_); next < end; ++next) {
        if (keys_[next] >= keys_[PositionOf(limit)]) continue;
        Insert(EntryAt(next), count_);
      }
    }
  }

  // Gathers the entries that are below a limit, and lowers that whenever they fill their room.
  void KeepInBatches() {
    for (size_ = 0; size_ < capacity_; ++size_) held_[size_] = EntryAt(size_);
    for (int64_t next = size_; next < length_;) {
      const Entry limit = Trim();
      while (size_ + kBlock <= capacity_ && (next = Skip(next, limit)) < length_) {
        for (const int64_t end = std::min(next + kBlock, length_); next < end; ++next) {
          held_[size_] = EntryAt(next);
          size_ += held_[size_] < limit ? 1 : 0;
        }
      }
    }
    if (size_ > count_ + (count_ / 4)) Trim();
  }

  // Keeps just the wanted entries, still in the order of their positions, and returns the greatest.
  Entry Trim() {
    std::copy_n(held_, size_, spare_);
    const Entry limit = Select(spare_, size_, count_ - 1);
    int64_t kept = 0;
    for (int64_t i = 0; i < size_; ++i) {
      held_[kept] = held_[i];
      kept += held_[kept] <= limit ? 1 : 0;
    }
    size_ = kept;
    return limit;
  }

  // Returns the entry that `below` others are below. It is a quickselect whose partitions have no
  // branch to mispredict, which makes it several times as fast as std::nth_element.
  static Entry Select(Entry* entries, int64_t size, int64_t below) {
    constexpr int64_t kFew = 8;
    for (int rounds = 4 * std::bit_width(static_cast<uint64_t>(size)); size > kFew && rounds > 0;
         --rounds) {
      const Entry a = entries[size / 4];
      const Entry b = entries[size / 2];
      const Entry pivot = std::clamp(entries[size - (size / 4)], std::min(a, b), std::max(a, b));
      int64_t less = 0;
      for (int64_t i = 0; i < size; ++i) {
        const Entry entry = std::exchange(entries[i], entries[less]);
        entries[less] = entry;
        less += entry < pivot ? 1 : 0;
      }
      if (below < less) {
        size = less;
      } else {
        entries += less;
        size -= less;
        below -= less;
      }
    }
    std::nth_element(entries, entries + below, entries + size);
    return entries[below];
  }

  // Many entries go through a radix sort of their ranks, which keeps equal ones in their order.
  void SortHeld() {
    constexpr int64_t kMostCompared = 48;
    constexpr int kDigits = 256;
    if (size_ <= kMostCompared) return std::sort(held_, held_ + size_);
    const auto digit = [](Entry entry, size_t place) {
      return static_cast<uint8_t>(entry >> (kBits + (8 * place)));
    };
    uint32_t counts[sizeof(Key)][kDigits] = {};
    for (int64_t i = 0; i < size_; ++i) {
#pragma GCC unroll 8
      for (size_t place = 0; place < sizeof(Key); ++place) ++counts[place][digit(held_[i], place)];
    }
    for (size_t place = 0; place < sizeof(Key); ++place) {
      if (counts[place][digit(held_[0], place)] == size_) continue;
      for (uint32_t start = 0; uint32_t& count : counts[place])
        count = std::exchange(start, start + count);
      const Entry* const from = held_;
      Entry* const to = spare_;
      for (int64_t i = 0, size = size_; i < size; ++i)
        to[counts[place][digit(from[i], place)]++] = from[i];
      std::swap(held_, spare_);
    }
  }

  const Key* keys_;
  int64_t length_;
  int64_t count_;
  int64_t capacity_;
  Entry* held_;
  Entry* spare_;
  int64_t size_ = 0;  // This many entries are held.
};

}  // namespace
}  // namespace hone

HONE_RUNTIME_DEFINITION void HoneV1Sort(const void* keys, int32_t key, int64_t length,
                                        int32_t* order, int64_t count, void* work) {
  using hone::RowSorter;
  using enum hone::SortKey;
  switch (static_cast<hone::SortKey>(key)) {
    case kF32:
      return RowSorter<float>(keys, length, count, work).Sort(order);
    case kF64:
      return RowSorter<double>(keys, length, count, work).Sort(order);
    case kI32:
      return RowSorter<int32_t>(keys, length, count, work).Sort(order);
    case kI64:
      return RowSorter<int64_t>(keys, length, count, work).Sort(order);
  }
}
