#pragma once

#include <cstdint>
#include <string>

namespace hone {

uint64_t RandomBits();

// Up to 16 random hexadecimal digits. The first is a letter, so that nothing reads it as a number.
std::string RandomId(int digits);

// A hash in hexadecimal that is the same in every release.
std::string Digest(const std::string& bytes);

}  // namespace hone
