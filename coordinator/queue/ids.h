#pragma once

#include <cstdint>
#include <string>

namespace hone {

uint64_t RandomBits();

// Up to 16 random hexadecimal digits. The first is a letter, so that nothing reads it as a number.
std::string RandomId(int digits);

// A hash in hexadecimal that is the same in every release.
std::string Digest(const std::string& bytes);

// A name for this process that no other has had, on any host; a new one at each call.
std::string NewHolder();

// Whether the process that NewHolder named has ended. False if it is out of sight, on another host
// or in another container.
bool IsKnownDead(const std::string& holder);

}  // namespace hone
