#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "common/workload/lexer.h"

namespace hone {

// How tightly an operator holds its operands, from the loosest.
enum class Binding : uint8_t {
  kConditional,
  kOr,
  kAnd,
  kNot,
  kComparison,
  kBitOr,
  kBitXor,
  kBitAnd,
  kShift,
  kSum,
  kProduct,
  kSign,
  kAtom,
};

inline Binding Tighter(Binding binding) {
  return static_cast<Binding>(static_cast<int>(binding) + 1);
}

// Nothing unless `symbol` stands between two operands.
std::optional<Binding> BindingOf(std::string_view symbol);

// An expression as written. It nests at most 200 brackets deep: a run of operators that bind alike
// is one node, however long.
struct Syntax {
  enum class Kind : uint8_t {
    kNumber,       // `token`, which may be `inf`.
    kName,         // `token`.
    kCall,         // `token`(operands...)
    kSubscript,    // `token`[operands...]
    kUnary,        // `token` is -, + or not.
    kChain,        // operands[0] operators[0] operands[1] ..., taken from the left.
    kComparison,   // The same, for a < b <= c.
    kConditional,  // operands[0] if operands[1] else operands[2]
  };

  Kind kind;
  Token token;
  std::vector<Syntax> operands;
  std::vector<Token> operators;
  size_t begin = 0;  // Offsets in the source.
  size_t end = 0;
};

// Takes the longest expression, in Python's spelling and binding, from the front of `tokens`.
absl::StatusOr<Syntax> ParseExpression(TokenStream& tokens,
                                       Binding loosest = Binding::kConditional);

// Whether the next tokens are the start of `name[axis:`.
bool AtReduction(const TokenStream& tokens);

// Words that expressions give a meaning, which therefore cannot be names.
bool IsReservedWord(std::string_view word);

}  // namespace hone
