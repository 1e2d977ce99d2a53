#include "common/workload/directives.h"

#include <algorithm>
#include <set>

#include "absl/strings/ascii.h"
#include "common/workload/lexer.h"
#include "common/workload/syntax.h"

namespace hone {
namespace {

// A comment is told from a division by at most this much of what follows the `//`.
constexpr size_t kDivisorBytes = 200;

bool IsWordCharacter(char c) { return absl::ascii_isalnum(c) || c == '_'; }

std::string_view WithoutLeadingSpace(std::string_view text) {
  return text.substr(std::min(text.find_first_not_of(" \t"), text.size()));
}

bool IsOperand(const Token& token) {
  return token.kind == Token::Kind::kNumber ||
         (token.kind == Token::Kind::kName && !IsReservedWord(token.text));
}

class Scanner {
 public:
  explicit Scanner(std::string_view text) : text_(text) {}

  std::vector<Directive> Scan() && {
    bool starts_line = true;
    bool has_code = false;
    while (at_ < text_.size()) {
      const char c = text_[at_];
      if (SkipComment() || SkipContinuation()) continue;
      if (c == '#' && starts_line) {
        ReadDirective(has_code);
        continue;
      }
      starts_line = c == '\n' || (starts_line && absl::ascii_isspace(c));
      has_code |= !absl::ascii_isspace(c);
      SkipToken();
    }
    return std::move(directives_);
  }

 private:
  bool At(std::string_view start) const { return text_.substr(at_).starts_with(start); }

  void SkipPast(std::string_view end) {
    at_ = std::min(text_.find(end, at_), text_.size() - end.size()) + end.size();
  }

  bool SkipContinuation() {
    if (!At("\\")) return false;
    const std::string_view rest = WithoutLeadingSpace(text_.substr(at_ + 1));
    if (!rest.starts_with('\n')) return false;
    at_ = text_.size() - rest.size() + 1;
    return true;
  }

  bool SkipComment() {
    if (At("/*")) {
      at_ += 2;
      SkipPast("*/");
      return true;
    }
    if (!At("//")) return false;
    while (at_ < text_.size() && !At("\n")) at_ += SkipContinuation() ? 0 : 1;
    return true;
  }

  // Passes over a word, a literal or one other character.
  void SkipToken() {
    const size_t start = at_;
    const char c = text_[at_++];
    if (IsWordCharacter(c)) {
      // A number may have apostrophes between its digits.
      while (at_ < text_.size() &&
             (IsWordCharacter(text_[at_]) || (absl::ascii_isdigit(c) && At("'")))) {
        ++at_;
      }
      if (At("\"") && text_[at_ - 1] == 'R' && at_ - start <= 3) SkipRawString();
    } else if (c == '"' || c == '\'') {
      while (at_ < text_.size() && text_[at_] != c && !At("\n")) at_ += At("\\") ? 2 : 1;
      at_ = std::min(at_, text_.size());
      if (at_ < text_.size() && text_[at_] == c) ++at_;
    }
  }

  void SkipRawString() {
    constexpr size_t kLongestDelimiter = 16;
    const std::string_view head = text_.substr(at_ + 1, kLongestDelimiter + 1);
    if (head.find('(') == std::string_view::npos) return;
    SkipPast(")" + std::string(head.substr(0, head.find('('))) + "\"");
  }

  void ReadDirective(bool follows_code) {
    Directive directive{.begin = at_, .follows_code = follows_code};
    bool is_statement = false;
    int depth = 0;
    char last = ' ';
    while (at_ < text_.size() && !At("\n")) {
      const size_t start = at_;
      if (is_statement && At("//") && (depth > 0 || IsDivision(directive, last))) {
        at_ += 2;
      } else if (SkipComment() || SkipContinuation()) {
        directive.text.append(at_ - start, ' ');
        continue;
      } else {
        SkipToken();
      }
      const std::string_view token = text_.substr(start, at_ - start);
      directive.text += token;
      if (!absl::ascii_isspace(token.back())) last = token.back();
      depth += static_cast<int>(token == "(" || token == "[") -
               static_cast<int>(token == ")" || token == "]");
      if (is_statement) {
        names_.insert(token);
      } else if (token == "hone") {
        is_statement = directive.After({"pragma", "hone"}).data() != nullptr;
      }
    }
    directives_.push_back(std::move(directive));
  }

  // Decides for the `//` at the present position, which is outside all brackets. `last` is the last
  // character of the statement so far.
  bool IsDivision(const Directive& so_far, char last) const {
    const bool ends_list = last == ']' && !so_far.After({"pragma", "hone", "knob"}).empty();
    if (ends_list || !(IsWordCharacter(last) || last == ')' || last == ']')) return false;
    std::string_view rest = text_.substr(at_ + 2, kDivisorBytes);
    rest = rest.substr(0, std::min({rest.find_first_of("\n\\"), rest.find("//"), rest.find("/*")}));
    absl::StatusOr<TokenStream> tokens = TokenStream::Create({rest, ""});
    if (!tokens.ok()) return false;
    const Token first = tokens->Peek();
    bool is_known = first.kind == Token::Kind::kNumber || first.text == "(" ||
                    names_.contains(first.text) || tokens->Peek(1).text == "(";
    while (tokens->Peek().kind != Token::Kind::kEnd) {
      const Token token = tokens->Next();
      const bool ends_operand = IsOperand(token) || token.text == ")" || token.text == "]";
      if (token.text == "." || token.text == ":" || (ends_operand && IsOperand(tokens->Peek()))) {
        return false;
      }
      // A comparison with an unknown name is more likely a slip than a comment.
      is_known |= BindingOf(token.text) == Binding::kComparison &&
                  !so_far.After({"pragma", "hone", "require"}).empty();
    }
    return is_known;
  }

  std::string_view text_;
  size_t at_ = 0;
  std::vector<Directive> directives_;
  // These are the target's sizes, and all words of the statements so far.
  std::set<std::string_view> names_ = {"lanes", "threads", "vector_registers"};
};

}  // namespace

std::string_view Directive::After(std::initializer_list<std::string_view> words) const {
  std::string_view rest = std::string_view(text).substr(1);
  for (const std::string_view word : words) {
    rest = WithoutLeadingSpace(rest);
    if (!rest.starts_with(word)) return {};
    rest.remove_prefix(word.size());
    if (!rest.empty() && IsWordCharacter(rest.front())) return {};
  }
  return WithoutLeadingSpace(rest);
}

std::vector<Directive> DirectivesOf(std::string_view text) { return Scanner(text).Scan(); }

std::string QuotedInclude(const Directive& directive) {
  const std::string_view rest = directive.After({"include"});
  return rest.starts_with('"') ? std::string(rest.substr(1, rest.find('"', 1) - 1)) : "";
}

}  // namespace hone
