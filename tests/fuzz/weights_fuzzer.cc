// A library refuses a weights file with a reason, or reads the tensors that the file holds.

#include <algorithm>
#include <string>
#include <vector>

#include "builder_worker/runtime/weights_file.h"
#include "common/base/check.h"
#include "common/kernel/weights.h"
#include "tests/fuzz/fuzzer.h"
#include "tests/fuzz/memory_file.h"

namespace hone {
namespace {

// seeds.py writes the file of this model.
constexpr int64_t kChecksumBytes = sizeof(WeightsChecksum);
constexpr TableTensor kWeight = {"W", 24, sizeof(WeightsHeader)};
constexpr TableTensor kBias = {"Bias", 5, kWeight.file_offset + kChecksumBytes + kWeight.bytes};
constexpr LibraryTable kTable = {.name = "model",
                                 .weights_key = "key",
                                 .weights_bytes = kBias.file_offset + kChecksumBytes + kBias.bytes};

}  // namespace

void Fuzz(std::string_view input) {
  const MemoryFile file(input);
  const std::string path = file.path();
  ErrorMessage error = {};
  WeightsFile weights;
  bool accepted = weights.Open(kTable, path.c_str(), error);
  for (const TableTensor& tensor : {kWeight, kBias}) {
    std::vector<char> bytes(tensor.bytes);
    accepted = accepted && weights.Read(tensor, bytes.data(), error);
    if (!accepted) break;
    HONE_CHECK(
        std::ranges::equal(bytes, input.substr(tensor.file_offset + kChecksumBytes, tensor.bytes)));
  }
  HONE_CHECK(accepted == (error.text[0] == '\0'));
}

}  // namespace hone
