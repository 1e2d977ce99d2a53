#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "common/workload/source.h"

namespace hone {

struct Token {
  enum class Kind : uint8_t {
    kName,     // Keywords are names too.
    kNumber,   // It starts like a number, but may be malformed.
    kSymbol,   // It is one of ( ) [ ] , : ; . .. @ = + - * ** / // % & | ^ << >> < <= > >= == !=
    kNewline,  // It ends each line that has tokens, the last included, unless a bracket is open.
    kEnd,
  };

  Kind kind;
  std::string_view text;
  size_t offset;
};

// Holds the tokens of a text, and a position in them. Comments, blank lines, a byte-order mark and
// any style of line ending are dealt with here.
class TokenStream {
 public:
  // Refuses a text past the limit, stray characters and unmatched brackets.
  static absl::StatusOr<TokenStream> Create(Source source, size_t limit_mib = 1);
  // Reads the tokens of `visible`, which is the source's text with parts of it left blank. Messages
  // still show the source's own lines.
  static absl::StatusOr<TokenStream> CreateWithin(Source source, std::string_view visible,
                                                  size_t limit_mib = 1);

  const Source& source() const { return source_; }

  // Past the end, these give the kEnd token.
  const Token& Peek(size_t ahead = 0) const;
  const Token& Next();

  // Returns the offset at which the last token taken ends.
  size_t TakenEnd() const;

  // Takes the next token if it is this symbol or word.
  bool Accept(std::string_view text);
  absl::Status Expect(std::string_view text);

  // Takes the next token, which must be of that kind. `what` is as for Expected.
  absl::StatusOr<Token> Expect(Token::Kind kind, std::string_view what);

  // Returns an error at the next token: "expected <what>, found ...".
  absl::Status Expected(std::string_view what) const;

 private:
  TokenStream(Source source, std::vector<Token> tokens);

  Source source_;
  std::vector<Token> tokens_;
  size_t position_ = 0;
};

}  // namespace hone
