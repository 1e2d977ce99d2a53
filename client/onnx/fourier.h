#pragma once

#include <cstdint>

#include "client/onnx/workload_writer.h"

// A signal's last axis holds the parts of each number: a real part, and perhaps an imaginary one.
// Its samples lie along the axis before that, and any other axes count separate signals.

namespace hone::importer {

struct FourierTransform {
  bool inverse = false;  // An inverse transform also divides by the length.
  Dim kept;              // Only this many results, from the first on, are wanted.
  int64_t parts = 2;     // It is 1 if only their real parts are wanted.
};

// Writes the discrete Fourier transform of each signal, in time that grows as n log n for every
// length n, even one that depends on sizes.
const Value& Transformed(WorkloadWriter& writer, const Value& signal,
                         const FourierTransform& transform);

}  // namespace hone::importer
