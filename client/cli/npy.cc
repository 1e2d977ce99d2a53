#include "client/cli/npy.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cstdint>
#include <cstring>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "common/base/arithmetic.h"
#include "common/base/status.h"

namespace hone {
namespace {

constexpr std::string_view kMagic = "\x93NUMPY";

struct Dtype {
  std::string_view code;  // A header's `descr`, without its byte order.
  const char* name;
  std::optional<Type> type;
};

// The first row of a type is the one written. Rows without a type serve messages.
constexpr auto kDtypes = std::to_array<Dtype>({
    {"f2", "float16", Type::kF16},
    {"f4", "float32", Type::kF32},
    {"f8", "float64", Type::kF64},
    {"i1", "int8", Type::kI8},
    {"u1", "uint8", Type::kU8},
    {"i2", "int16", Type::kI16},
    {"i4", "int32", Type::kI32},
    {"u4", "uint32", Type::kU32},
    {"i8", "int64", Type::kI64},
    {"u2", "uint16", Type::kBF16},
    {"V2", "bfloat16", Type::kBF16},
    {"u8", "uint64"},
    {"b1", "bool", Type::kBool},
    {"c8", "complex64"},
    {"c16", "complex128"},
    {"O", "object"},
});

const Dtype& DtypeOf(Type type) { return *std::ranges::find(kDtypes, type, &Dtype::type); }

struct Header {
  std::string_view code;
  bool big_endian = false;
  bool fortran_order = false;
  std::vector<int64_t> shape;
  size_t size = 0;  // Where the elements start.
};

// Parses the few Python literals that a header's dictionary is written in.
class Literal {
 public:
  explicit Literal(std::string_view text) : rest_(text) {}

  bool Take(std::string_view token) {
    SkipSpace();
    if (!rest_.starts_with(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }

  std::optional<std::string_view> String() {
    for (const std::string_view quote : {"'", "\""}) {
      if (!Take(quote)) continue;
      const size_t end = rest_.find(quote);
      if (end == std::string_view::npos) return std::nullopt;
      return std::exchange(rest_, rest_.substr(end + 1)).substr(0, end);
    }
    return std::nullopt;
  }

  std::optional<bool> Boolean() {
    if (Take("True")) return true;
    if (Take("False")) return false;
    return std::nullopt;
  }

  std::optional<std::vector<int64_t>> Tuple() {
    if (!Take("(")) return std::nullopt;
    std::vector<int64_t> numbers;
    while (!Take(")")) {
      const auto [end, error] =
          std::from_chars(rest_.data(), rest_.data() + rest_.size(), numbers.emplace_back());
      if (error != std::errc()) return std::nullopt;
      rest_.remove_prefix(end - rest_.data());
      Take("L");  // Python 2's long integers.
      Take(",");
    }
    return numbers;
  }

 private:
  void SkipSpace() {
    rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\r\n"), rest_.size()));
  }

  std::string_view rest_;
};

absl::StatusOr<Header> ParseDictionary(std::string_view text) {
  absl::Status malformed = absl::InvalidArgumentError("has a malformed header");
  Literal literal(text);
  std::optional<std::string_view> code;
  std::optional<bool> fortran_order;
  std::optional<std::vector<int64_t>> shape;
  if (!literal.Take("{")) return malformed;
  while (!literal.Take("}")) {
    const std::optional<std::string_view> key = literal.String();
    if (!key || !literal.Take(":")) return malformed;
    if (key == "descr") {
      if (literal.Take("[")) return absl::InvalidArgumentError("holds records, not numbers");
      code = literal.String();
    } else if (key == "fortran_order") {
      fortran_order = literal.Boolean();
    } else if (key == "shape") {
      shape = literal.Tuple();
    } else {
      return malformed;
    }
    literal.Take(",");
  }
  if (!code || !fortran_order || !shape) return malformed;
  return Header{.code = code->substr(code->find_first_of("<>|=") == 0 ? 1 : 0),
                .big_endian = code->starts_with('>'),
                .fortran_order = *fortran_order,
                .shape = *std::move(shape)};
}

// Each error's message continues a sentence that starts with the file's name.
absl::StatusOr<Header> ParseHeader(std::string_view file) {
  if (file.starts_with("PK")) {
    return absl::InvalidArgumentError("is an .npz archive; save the one array with numpy.save");
  }
  if (!file.starts_with(kMagic)) {
    return absl::InvalidArgumentError("is not a .npy file; write one with numpy.save");
  }
  absl::Status cut_short = absl::InvalidArgumentError("is cut short inside its header");
  const size_t length_at = kMagic.size() + 2;
  if (file.size() < length_at + sizeof(uint32_t)) return cut_short;
  const int version = static_cast<uint8_t>(file[kMagic.size()]);
  if (version < 1 || version > 3) {
    return absl::InvalidArgumentError(
        absl::StrFormat("is in version %d of the .npy format; hone reads 1 to 3", version));
  }
  const size_t length_size = version == 1 ? sizeof(uint16_t) : sizeof(uint32_t);
  uint32_t length = 0;
  std::memcpy(&length, &file[length_at], length_size);
  const size_t start = length_at + length_size;
  if (file.size() - start < length) return cut_short;
  if (length > UINT16_MAX) return absl::InvalidArgumentError("has a header of over 64 KiB");
  HONE_ASSIGN_OR_RETURN(Header header, ParseDictionary(file.substr(start, length)));
  header.size = start + length;
  return header;
}

std::string TupleText(const std::vector<int64_t>& shape) {
  return absl::StrCat("(", absl::StrJoin(shape, ", "), shape.size() == 1 ? ",)" : ")");
}

// Parses the header, and refuses a file that does not hold exactly the tensor's elements.
absl::StatusOr<Header> HeaderFor(const Tensor& tensor, std::string_view file) {
  HONE_ASSIGN_OR_RETURN(Header header, ParseHeader(file));
  const auto* dtype = std::ranges::find(kDtypes, header.code, &Dtype::code);
  if (dtype == kDtypes.end() || dtype->type != tensor.type) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "holds %s, and '%s' is %s; save %s as %s",
        dtype == kDtypes.end() ? absl::CHexEscape(std::string(header.code)) : dtype->name,
        tensor.name, TypeName(tensor.type), tensor.type == Type::kBF16 ? "its bits" : "it",
        DtypeOf(tensor.type).name));
  }
  if (header.shape != tensor.shape) {
    return absl::InvalidArgumentError(absl::StrFormat("has shape %s, and '%s' has shape %s",
                                                      TupleText(header.shape), tensor.name,
                                                      TupleText(tensor.shape)));
  }
  const auto present = static_cast<int64_t>(file.size() - header.size);
  if (present != tensor.bytes()) {
    return absl::InvalidArgumentError(
        absl::StrFormat("%s: it has %d bytes of elements, and its header promises %d",
                        present < tensor.bytes() ? "is cut short" : "holds more than one array",
                        present, tensor.bytes()));
  }
  return header;
}

// Copies a column-major array of rank 2 or more. Its first axis is contiguous in `from` and its
// last in `to`, so those two are taken in blocks that stay in cache.
void ToRowMajor(const Tensor& tensor, const char* from, char* to) {
  constexpr int64_t kBlock = 64;
  const int size = SizeOf(tensor.type);
  const int64_t rows = tensor.shape.front();
  const int64_t columns = tensor.shape.back();
  const int64_t planes = tensor.elements() / rows / columns;
  for (int64_t plane = 0; plane < planes; ++plane) {
    int64_t from_plane = 0;
    int64_t rest = plane;
    for (int axis = tensor.rank() - 2; axis > 0; --axis) {
      from_plane = from_plane * tensor.shape[axis] + rest % tensor.shape[axis];
      rest /= tensor.shape[axis];
    }
    for (int64_t first = 0; first < columns; first += kBlock) {
      for (int64_t i = 0; i < rows; ++i) {
        for (int64_t j = first; j < std::min(first + kBlock, columns); ++j) {
          std::memcpy(to + ((i * planes + plane) * columns + j) * size,
                      from + ((j * planes + from_plane) * rows + i) * size, size);
        }
      }
    }
  }
}

}  // namespace

absl::StatusOr<TensorData> ReadNpy(const std::string& path, const Tensor& tensor) {
  HONE_ASSIGN_OR_RETURN(Mapping file, MapFile(path));
  const absl::StatusOr<Header> header = HeaderFor(tensor, file.bytes());
  if (!header.ok()) {
    return absl::InvalidArgumentError(absl::StrCat("'", path, "' ", header.status().message()));
  }
  const int size = SizeOf(tensor.type);
  const bool transposed = header->fortran_order && tensor.rank() > 1;
  const bool is_bool = tensor.type == Type::kBool;
  if (tensor.bytes() == 0 ||
      (!transposed && !is_bool && !header->big_endian && header->size % size == 0)) {
    return TensorData{std::move(file), header->size};
  }

  HONE_ASSIGN_OR_RETURN(Mapping copy, Mapping::Anonymous(tensor.bytes()));
  if (transposed) {
    ToRowMajor(tensor, file.data() + header->size, copy.data());
  } else {
    std::memcpy(copy.data(), file.data() + header->size, tensor.bytes());
  }
  if (header->big_endian) {
    const char* end = copy.data() + tensor.bytes();
    for (char* element = copy.data(); element < end; element += size) {
      std::reverse(element, element + size);
    }
  }
  if (is_bool) {
    // NumPy takes every byte but 0 as true, and a kernel takes only 1.
    for (char& element : std::span(copy.data(), tensor.bytes())) element = element != 0 ? 1 : 0;
  }
  return TensorData{std::move(copy)};
}

absl::StatusOr<std::vector<int64_t>> ReadNpyShape(const std::string& path) {
  HONE_ASSIGN_OR_RETURN(const Mapping file, MapFile(path));
  const absl::StatusOr<Header> header = ParseHeader(file.bytes());
  if (header.ok()) return header->shape;
  return absl::InvalidArgumentError(absl::StrCat("'", path, "' ", header.status().message()));
}

std::string NpyHeader(const Tensor& tensor) {
  constexpr int64_t kPrefixSize = kMagic.size() + 4;
  std::string dictionary = absl::StrFormat(
      "{'descr': '%c%s', 'fortran_order': False, 'shape': %s, }",
      SizeOf(tensor.type) == 1 ? '|' : '<', DtypeOf(tensor.type).code, TupleText(tensor.shape));
  const int64_t length = RoundUp(kPrefixSize + std::ssize(dictionary) + 1, 64) - kPrefixSize;
  dictionary.resize(length - 1, ' ');
  const std::string version_and_length = {1, 0, static_cast<char>(length & 0xff),
                                          static_cast<char>(length >> 8)};
  return absl::StrCat(std::string(kMagic), version_and_length, dictionary, "\n");
}

}  // namespace hone
