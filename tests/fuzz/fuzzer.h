#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

// libFuzzer's entry point. Include this once in a program, and define Fuzz.

namespace hone {

// Gives `input` to a parser, and aborts if the parser breaks its contract.
void Fuzz(std::string_view input);

}  // namespace hone

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  hone::Fuzz({reinterpret_cast<const char*>(data), size});
  return 0;
}
