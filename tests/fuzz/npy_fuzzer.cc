// A .npy file is refused as bad input, or it gives a whole tensor.

#include <algorithm>
#include <string>
#include <vector>

#include "client/cli/npy.h"
#include "common/base/check.h"
#include "tests/fuzz/fuzzer.h"
#include "tests/fuzz/memory_file.h"

namespace hone {

void Fuzz(std::string_view input) {
  const MemoryFile file(input);
  // seeds.py saves arrays of these shapes.
  for (const std::vector<int64_t>& shape : {std::vector<int64_t>{}, {2, 3, 4}}) {
    for (const Type type : {Type::kU8, Type::kBF16, Type::kF32, Type::kI64}) {
      const Tensor tensor = {.name = "X", .role = Role::kInput, .type = type, .shape = shape};
      const absl::StatusOr<TensorData> data = ReadNpy(file.path(), tensor);
      if (!data.ok()) {
        HONE_CHECK(absl::IsInvalidArgument(data.status()));
        continue;
      }
      HONE_CHECK(data->offset % SizeOf(type) == 0);
      HONE_CHECK(std::ranges::is_permutation(data->memory.bytes().substr(data->offset),
                                             input.substr(input.size() - tensor.bytes())));
    }
  }
}

}  // namespace hone
