#include "common/workload/syntax.h"

#include <utility>

#include "absl/strings/str_cat.h"
#include "common/base/status.h"

namespace hone {
namespace {

constexpr int kMaxNesting = 200;

class ExpressionParser {
 public:
  explicit ExpressionParser(TokenStream& tokens) : tokens_(tokens) {}

  // Parses an expression whose operators all bind at least as tightly as `loosest`.
  absl::StatusOr<Syntax> Parse(Binding loosest) {
    HONE_ASSIGN_OR_RETURN(Syntax left, ParseUnary(loosest));
    while (true) {
      const std::optional<Binding> binding = BindingOf(tokens_.Peek().text);
      if (!binding || *binding < loosest) return left;
      Syntax node = {.kind = Syntax::Kind::kChain, .token = tokens_.Peek(), .begin = left.begin};
      node.operands.push_back(std::move(left));
      HONE_RETURN_IF_ERROR(*binding == Binding::kConditional ? ParseConditional(node)
                                                             : ParseChain(*binding, node));
      node.end = tokens_.TakenEnd();
      left = std::move(node);
    }
  }

 private:
  absl::Status ParseOperand(Binding loosest, Syntax& parent) {
    HONE_ASSIGN_OR_RETURN(Syntax operand, Parse(loosest));
    parent.operands.push_back(std::move(operand));
    return absl::OkStatus();
  }

  absl::Status ParseNested(Binding loosest, Syntax& parent) {
    if (nesting_ == kMaxNesting) {
      return tokens_.source().ErrorAt(
          parent.token.offset, absl::StrCat("nesting is more than ", kMaxNesting,
                                            " deep; move a part of the expression into a stage"));
    }
    ++nesting_;
    absl::Status status = ParseOperand(loosest, parent);
    --nesting_;
    return status;
  }

  absl::Status ParseConditional(Syntax& node) {
    node.kind = Syntax::Kind::kConditional;
    tokens_.Next();
    HONE_RETURN_IF_ERROR(ParseOperand(Binding::kOr, node));
    HONE_RETURN_IF_ERROR(tokens_.Expect("else"));
    return ParseNested(Binding::kConditional, node);
  }

  absl::Status ParseChain(Binding binding, Syntax& node) {
    if (binding == Binding::kComparison) node.kind = Syntax::Kind::kComparison;
    while (BindingOf(tokens_.Peek().text) == binding) {
      node.operators.push_back(tokens_.Next());
      HONE_RETURN_IF_ERROR(ParseOperand(Tighter(binding), node));
    }
    return absl::OkStatus();
  }

  absl::Status ParseArguments(std::string_view closing, Syntax& node) {
    while (!tokens_.Accept(closing)) {
      HONE_RETURN_IF_ERROR(ParseNested(Binding::kConditional, node));
      if (!tokens_.Accept(",") && tokens_.Peek().text != closing) {
        return tokens_.Expected("',' or '" + std::string(closing) + "'");
      }
    }
    return absl::OkStatus();
  }

  absl::Status ParseName(Syntax& node) {
    if (AtReduction(tokens_)) {
      return tokens_.source().ErrorAt(node.begin,
                                      "a reduction is the whole right-hand side of a stage; give "
                                      "this one a stage of its own");
    }
    tokens_.Next();
    if (tokens_.Accept("(")) {
      node.kind = Syntax::Kind::kCall;
      return ParseArguments(")", node);
    }
    if (tokens_.Accept("[")) {
      node.kind = Syntax::Kind::kSubscript;
      return ParseArguments("]", node);
    }
    return absl::OkStatus();
  }

  absl::StatusOr<Syntax> ParseUnary(Binding loosest) {
    const Token token = tokens_.Peek();
    Syntax node = {.kind = Syntax::Kind::kName, .token = token, .begin = token.offset};
    if (tokens_.Accept("-") || tokens_.Accept("+") ||
        (loosest <= Binding::kNot && tokens_.Accept("not"))) {
      node.kind = Syntax::Kind::kUnary;
      HONE_RETURN_IF_ERROR(ParseNested(token.text == "not" ? Binding::kNot : Binding::kSign, node));
    } else if (tokens_.Accept("(")) {
      HONE_RETURN_IF_ERROR(ParseNested(Binding::kConditional, node));
      HONE_RETURN_IF_ERROR(tokens_.Expect(")"));
      Syntax inner = std::move(node.operands[0]);
      node = std::move(inner);
      node.begin = token.offset;
    } else if (token.kind == Token::Kind::kNumber || token.text == "inf") {
      node.kind = Syntax::Kind::kNumber;
      tokens_.Next();
    } else if (token.kind == Token::Kind::kName && !IsReservedWord(token.text)) {
      HONE_RETURN_IF_ERROR(ParseName(node));
    } else {
      return tokens_.Expected("an expression");
    }
    if (tokens_.Peek().text == "**") {
      return tokens_.source().ErrorAt(tokens_.Peek().offset, "there is no '**'; write pow(a, b)");
    }
    node.end = tokens_.TakenEnd();
    return node;
  }

  TokenStream& tokens_;
  int nesting_ = 0;
};

}  // namespace

std::optional<Binding> BindingOf(std::string_view symbol) {
  using enum Binding;
  static constexpr std::pair<std::string_view, Binding> kOperators[] = {
      {"if", kConditional}, {"or", kOr},        {"and", kAnd},       {"<", kComparison},
      {"<=", kComparison},  {">", kComparison}, {">=", kComparison}, {"==", kComparison},
      {"!=", kComparison},  {"|", kBitOr},      {"^", kBitXor},      {"&", kBitAnd},
      {"<<", kShift},       {">>", kShift},     {"+", kSum},         {"-", kSum},
      {"*", kProduct},      {"/", kProduct},    {"//", kProduct},    {"%", kProduct}};
  for (const auto& [text, binding] : kOperators) {
    if (text == symbol) return binding;
  }
  return std::nullopt;
}

absl::StatusOr<Syntax> ParseExpression(TokenStream& tokens, Binding loosest) {
  return ExpressionParser(tokens).Parse(loosest);
}

bool AtReduction(const TokenStream& tokens) {
  return tokens.Peek().kind == Token::Kind::kName && tokens.Peek(1).text == "[" &&
         tokens.Peek(2).kind == Token::Kind::kName &&
         (tokens.Peek(3).text == ":" || (tokens.Peek(3).text == "]" && tokens.Peek(4).text == "("));
}

bool IsReservedWord(std::string_view word) {
  return word == "if" || word == "else" || word == "and" || word == "or" || word == "not" ||
         word == "in" || word == "inf";
}

}  // namespace hone
