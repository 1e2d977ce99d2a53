#pragma once

#include <cstdint>
#include <span>
#include <string>

#include "common/workload/workload.h"

namespace hone {

// Says how far one output is from what `--math ieee` gives.
struct Difference {
  std::string output;
  double largest_difference = 0;  // This is over the elements that are finite in both.
  double largest_output = 0;      // This is the largest finite magnitude under `ieee`.
  // This many elements are an infinity or a NaN in one output, and something else in the other.
  int64_t nonfinite_mismatches = 0;
};

// Both pointers are to the elements of `tensor`.
Difference DifferenceOf(const Tensor& tensor, const void* actual, const void* expected);

// Prints a table, or a JSON object for each output.
void PrintDifferences(std::span<const Difference> differences, bool json);

}  // namespace hone
