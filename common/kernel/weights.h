#pragma once

#include <cstdint>
#include <cstring>
#include <string_view>

// NAME.weights, which a model's `create` reads: a WeightsHeader, and then for each of the model's
// constants in order its checksum and its elements, dense and row-major. All is little-endian, with
// no padding. It holds nothing that depends on schedules, so it serves every build of that model.

namespace hone {

struct WeightsHeader {
  static constexpr std::string_view kMagic = "honewts\n";
  static constexpr int64_t kVersion = 1;

  char magic[8];
  int64_t version;
  int64_t bytes;  // Of the whole file.
  char key[104];  // Of the model's structure, and so of its constants' shapes. Filled with zeros.
};

using WeightsChecksum = uint64_t;

// Any change within one 8-byte word changes it. It guards against accidents only.
inline WeightsChecksum ChecksumOf(std::string_view bytes) {
  uint64_t sum = bytes.size();
  const auto add = [&](size_t at, size_t count) {
    uint64_t word = 0;
    std::memcpy(&word, bytes.data() + at, count);
    sum = ((sum << 23 | sum >> 41) ^ word) * 0x9e3779b97f4a7c15;
  };
  size_t at = 0;
  for (; at + sizeof(sum) <= bytes.size(); at += sizeof(sum)) add(at, sizeof(sum));
  if (at < bytes.size()) add(at, bytes.size() - at);
  return sum;
}

}  // namespace hone
