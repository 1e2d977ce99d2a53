#include "common/workload/type.h"

#include <iterator>

namespace hone {
namespace {

struct TypeRow {
  std::string_view name;
  int size;
};

constexpr TypeRow kTypes[] = {{"bool", 1}, {"f16", 2}, {"bf16", 2}, {"f32", 4},
                              {"f64", 8},  {"i8", 1},  {"u8", 1},   {"i16", 2},
                              {"i32", 4},  {"u32", 4}, {"i64", 8},  {"tf32", 4}};
static_assert(std::size(kTypes) == static_cast<size_t>(Type::kTF32) + 1);

}  // namespace

std::string_view TypeName(Type type) { return kTypes[static_cast<size_t>(type)].name; }

std::optional<Type> TypeNamed(std::string_view name) {
  for (const Type type : kTensorTypes) {
    if (TypeName(type) == name) return type;
  }
  return std::nullopt;
}

int SizeOf(Type type) { return kTypes[static_cast<size_t>(type)].size; }

bool IsInteger(Type type) { return type != Type::kBool && !IsFloat(type); }

bool IsSignedInteger(Type type) {
  return IsInteger(type) && type != Type::kU8 && type != Type::kU32;
}

Type ComputeType(Type type) {
  return type == Type::kF16 || type == Type::kBF16 || type == Type::kTF32 ? Type::kF32 : type;
}

bool Holds(Type wide, Type narrow) {
  if (wide == narrow || wide == ComputeType(narrow)) return true;
  if (SizeOf(wide) <= SizeOf(narrow)) return false;
  if (IsFloat(wide)) return IsFloat(narrow);
  return IsInteger(narrow) && (IsSignedInteger(wide) || !IsSignedInteger(narrow));
}

}  // namespace hone
