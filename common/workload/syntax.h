#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "common/workload/lexer.h"

namespace hone {

// Says how tightly an operator holds its operands. The loosest comes first.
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

// Returns the binding of an operator that stands between two operands, and nothing for any other
// symbol.
std::optional<Binding> BindingOf(std::string_view symbol);

// Holds an expression as it was written. It nests at most 200 brackets deep, and a run of operators
// that bind alike is one node, however long.
struct Syntax {
  enum class Kind : uint8_t {
    kNumber,       // `token`, which may be `inf`.
    kName,         // `token`.
    kCall,         // `token`(operands...)
    kSubscript,    // `token`[operands...]
    kUnary,        // `token` is -, + or not.
    kChain,        // operands[0] operators[0] operands[1] ..., taken from the left.
    kComparison,   // It is a chain such as a < b <= c.
    kConditional,  // operands[0] if operands[1] else operands[2]
  };

  Kind kind;
  Token token;
  std::vector<Syntax> operands;
  std::vector<Token> operators;
  size_t begin = 0;  // These are offsets in the source.
  size_t end = 0;
};

// Takes the longest expression, in Python's spelling and binding, from the front of `tokens`.
absl::StatusOr<Syntax> ParseExpression(TokenStream& tokens,
                                       Binding loosest = Binding::kConditional);

// Returns whether the next tokens are the start of `name[axis:` or of `name[axis](`.
bool AtReduction(const TokenStream& tokens);

// Returns whether a word has a meaning in expressions, and so cannot be a name.
bool IsReservedWord(std::string_view word);

}  // namespace hone
