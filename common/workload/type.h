#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace hone {

// No tensor has the first type or the last. kBool is the type of conditions. kTF32 is an f32 with
// 11 bits of precision, to which a rewrite rounds the factors of products.
enum class Type : uint8_t {
  kBool,
  kF16,
  kBF16,
  kF32,
  kF64,
  kI8,
  kU8,
  kI16,
  kI32,
  kU32,
  kI64,
  kTF32
};

inline constexpr Type kTensorTypes[] = {Type::kF16, Type::kBF16, Type::kF32, Type::kF64,
                                        Type::kI8,  Type::kU8,   Type::kI16, Type::kI32,
                                        Type::kU32, Type::kI64};

std::string_view TypeName(Type type);
std::optional<Type> TypeNamed(std::string_view name);

int SizeOf(Type type);  // Returns an element's size in bytes.
constexpr bool IsFloat(Type type) {
  return type == Type::kF16 || type == Type::kBF16 || type == Type::kF32 || type == Type::kF64 ||
         type == Type::kTF32;
}
bool IsInteger(Type type);
bool IsSignedInteger(Type type);

// Returns the type that arithmetic on `type` runs in: f32 for f16, bf16 and tf32, and otherwise
// `type` itself.
Type ComputeType(Type type);

// Returns whether every value of `narrow` is also a value of `wide`, and both are floats or both
// integers.
bool Holds(Type wide, Type narrow);

}  // namespace hone
