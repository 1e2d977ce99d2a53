#include "common/workload/lexer.h"

#include <algorithm>
#include <string>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_format.h"
#include "common/base/status.h"
#include "common/base/text.h"

namespace hone {
namespace {

bool IsNameCharacter(char c) { return absl::ascii_isalnum(c) || c == '_'; }

size_t NameLength(std::string_view text) {
  return std::ranges::find_if_not(text, IsNameCharacter) - text.begin();
}

size_t NumberLength(std::string_view text) {
  size_t length = NameLength(text);
  if (text.starts_with("0x") || text.starts_with("0X")) return length;
  if (text.substr(length, 1) == "." && text.substr(length, 2) != "..") {
    length += 1 + NameLength(text.substr(length + 1));
  }
  const bool signed_exponent = absl::ascii_tolower(text[length - 1]) == 'e' &&
                               length < text.size() && (text[length] == '+' || text[length] == '-');
  return signed_exponent ? length + 1 + NameLength(text.substr(length + 1)) : length;
}

size_t SymbolLength(std::string_view text) {
  for (const std::string_view pair : {"..", "**", "//", "<<", ">>", "<=", ">=", "==", "!="}) {
    if (text.starts_with(pair)) return 2;
  }
  return std::string_view("()[],:;.=+-*/%&|^<>@").find(text[0]) == std::string_view::npos ? 0 : 1;
}

// Returns the token that starts at `offset`. Its text is empty if none does.
Token TokenAt(std::string_view source, size_t offset) {
  const std::string_view rest = source.substr(offset);
  if (absl::ascii_isdigit(rest[0]) ||
      (rest.size() > 1 && rest[0] == '.' && absl::ascii_isdigit(rest[1]))) {
    return {Token::Kind::kNumber, rest.substr(0, NumberLength(rest)), offset};
  }
  if (IsNameCharacter(rest[0]))
    return {Token::Kind::kName, rest.substr(0, NameLength(rest)), offset};
  return {Token::Kind::kSymbol, rest.substr(0, SymbolLength(rest)), offset};
}

absl::Status StrayCharacter(const Source& source, size_t offset) {
  const auto byte = static_cast<unsigned char>(source.text[offset]);
  if (byte >= 0xfe || source.text.find('\0') != std::string_view::npos) {
    return source.ErrorAt(offset, "this looks like UTF-16 or binary data; save the text as UTF-8");
  }
  if (byte >= 0x80) {
    return source.ErrorAt(offset,
                          "unexpected non-ASCII character (such as a no-break space or a long "
                          "dash); only comments may hold those");
  }
  if (byte == '\\') {
    return source.ErrorAt(offset, "unexpected '\\'; to go on in the next line, open a bracket");
  }
  return source.ErrorAt(offset, absl::ascii_isprint(byte)
                                    ? absl::StrFormat("unexpected character '%c'", byte)
                                    : absl::StrFormat("unexpected control character 0x%02x", byte));
}

absl::Status TrackBrackets(const Source& source, const Token& token, std::vector<Token>& open) {
  if (token.text == "(" || token.text == "[") open.push_back(token);
  if (token.text != ")" && token.text != "]") return absl::OkStatus();
  if (open.empty()) {
    return source.ErrorAt(token.offset,
                          absl::StrFormat("this '%c' closes no bracket", token.text[0]));
  }
  if ((open.back().text == "(") != (token.text == ")")) {
    return source.ErrorAt(
        token.offset, absl::StrFormat("this '%c' does not match the '%c' on line %d", token.text[0],
                                      open.back().text[0], source.LineAt(open.back().offset)));
  }
  open.pop_back();
  return absl::OkStatus();
}

void EndLine(std::vector<Token>& tokens) {
  if (tokens.empty() || tokens.back().kind == Token::Kind::kNewline) return;
  tokens.push_back({Token::Kind::kNewline, "", tokens.back().offset + tokens.back().text.size()});
}

}  // namespace

absl::StatusOr<TokenStream> TokenStream::Create(Source source, size_t limit_mib) {
  return CreateWithin(source, source.text, limit_mib);
}

absl::StatusOr<TokenStream> TokenStream::CreateWithin(Source source, std::string_view visible,
                                                      size_t limit_mib) {
  const std::string_view text = visible;
  if (text.size() > limit_mib << 20) {
    return absl::InvalidArgumentError(
        absl::StrFormat("%s: the text has %d bytes, and the limit is %d MiB (%d bytes)",
                        std::string(source.name), text.size(), limit_mib, limit_mib << 20));
  }
  std::vector<Token> tokens;
  std::vector<Token> open;
  size_t offset = text.starts_with(kByteOrderMark) ? kByteOrderMark.size() : 0;
  while (offset < text.size()) {
    const char c = text[offset];
    if (c == '#') {
      offset = std::min(text.find_first_of(std::string_view("\r\n\0", 3), offset), text.size());
    } else if (absl::ascii_isspace(c)) {
      if ((c == '\n' || c == '\r') && open.empty()) EndLine(tokens);
      ++offset;
    } else {
      const Token token = TokenAt(text, offset);
      if (token.text.empty()) return StrayCharacter(source, offset);
      HONE_RETURN_IF_ERROR(TrackBrackets(source, token, open));
      tokens.push_back(token);
      offset += token.text.size();
    }
  }
  if (!open.empty()) {
    return source.ErrorAt(open.back().offset,
                          absl::StrFormat("this '%c' is never closed", open.back().text[0]));
  }
  EndLine(tokens);
  tokens.push_back({Token::Kind::kEnd, "", tokens.empty() ? 0 : tokens.back().offset});
  return TokenStream(source, std::move(tokens));
}

TokenStream::TokenStream(Source source, std::vector<Token> tokens)
    : source_(source), tokens_(std::move(tokens)) {}

const Token& TokenStream::Peek(size_t ahead) const {
  return tokens_[std::min(position_ + ahead, tokens_.size() - 1)];
}

const Token& TokenStream::Next() {
  const Token& token = Peek();
  if (token.kind != Token::Kind::kEnd) ++position_;
  return token;
}

size_t TokenStream::TakenEnd() const {
  return position_ == 0 ? 0 : tokens_[position_ - 1].offset + tokens_[position_ - 1].text.size();
}

bool TokenStream::Accept(std::string_view text) {
  if (Peek().text != text) return false;
  Next();
  return true;
}

absl::Status TokenStream::Expect(std::string_view text) {
  return Accept(text) ? absl::OkStatus() : Expected("'" + std::string(text) + "'");
}

absl::StatusOr<Token> TokenStream::Expect(Token::Kind kind, std::string_view what) {
  if (Peek().kind != kind) return Expected(what);
  return Next();
}

absl::Status TokenStream::Expected(std::string_view what) const {
  const Token& token = Peek();
  const std::string found =
      token.text.empty() ? "the end of the line" : "'" + std::string(token.text) + "'";
  return source_.ErrorAt(token.offset, "expected " + std::string(what) + ", found " + found);
}

}  // namespace hone
