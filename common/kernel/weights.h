#pragma once

#include <cstdint>
#include <cstring>
#include <string_view>

// The start of NAME.weights, the file that a model's `create` reads. After the header come the
// model's constants in order, each as its checksum and then its elements, dense and row-major.
// Everything is little-endian, with no padding. Nothing in the file depends on schedules, so it
// serves every build of that model.

namespace hone {

struct WeightsHeader {
  static constexpr std::string_view kMagic = "honewts\n";
  static constexpr int64_t kVersion = 1;

  char magic[8];
  int64_t version;
  int64_t bytes;  // This is the size of the whole file.
  // This key identifies the model's structure, and so its constants' shapes. Zeros pad it.
  char key[104];
};

using WeightsChecksum = uint64_t;

// Returns a checksum that detects any change within one 8-byte word. It guards against accidents
// only, not against tampering.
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
