#include <algorithm>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "common/base/check.h"
#include "common/base/status.h"
#include "common/schedule/rules.h"
#include "common/schedule/template.h"
#include "common/target/gpu.h"
#include "common/workload/lexer.h"
#include "common/workload/syntax.h"
#include "common/workload/user_kernel.h"

namespace hone {
namespace {

constexpr size_t kMaxKnobValues = 4096;
constexpr size_t kMaxValuesInAll = size_t{1} << 20;
constexpr size_t kMaxRewrites = 256;
constexpr int kMaxOrdinal = 9999;

bool EndsStatement(const Token& token) {
  return token.kind == Token::Kind::kNewline || token.kind == Token::Kind::kEnd ||
         token.text == ";";
}
bool EndsStep(const Token& token) { return EndsStatement(token) || token.text == "if"; }

// The tokenizer reads `i.0` as the name "i" and then the number ".0".
bool StartsWithDot(const Token& token) { return token.text.starts_with('.'); }

template <typename Value>
using Names = absl::flat_hash_map<std::string, Value>;

template <typename Value>
std::vector<std::string> KeysOf(const Names<Value>& names) {
  std::vector<std::string> keys;
  keys.reserve(names.size());
  for (const auto& entry : names) keys.push_back(entry.first);
  std::ranges::sort(keys);
  return keys;
}

// Parses the text of a template. No word is reserved: what a name means follows from where it
// stands.
class Parser {
 public:
  Parser(TokenStream tokens, const Workload& workload, const Target& target)
      : tokens_(std::move(tokens)), workload_(workload), target_(target) {
    const Hardware hardware = HardwareOf(target);
    numbers_["lanes"] = hardware.vector_bytes / 4;
    numbers_["vector_registers"] = hardware.vector_registers;
    numbers_["threads"] = target.threads;
    std::vector<Param> params = workload.params;
    for (const Size& size : workload.sizes)
      params.push_back({size.name, std::to_string(size.high)});
    for (const Param& param : params) {
      if (int64_t value = 0; absl::SimpleAtoi(param.value, &value)) {
        numbers_[param.name] = value;
      }
    }
    NameTensors();
  }

  absl::StatusOr<std::pair<std::vector<Knob>, TemplateRules>> Parse() && {
    if (workload_.user_kernel) HONE_RETURN_IF_ERROR(ParseOwnTemplate(*workload_.user_kernel));
    HONE_RETURN_IF_ERROR(ParseStatements());
    return std::pair(std::move(knobs_), std::move(rules_));
  }

 private:
  static constexpr TensorId kNoStage = -1;

  // Reads the statements in the source of a user's kernel. The text that follows them may change
  // their knobs.
  absl::Status ParseOwnTemplate(const UserKernel& kernel) {
    const KernelFiles& files = kernel.files;
    const bool is_cuda = files.language == Language::kCuda;
    if (is_cuda != (target_.device == Device::kCuda)) {
      return absl::InvalidArgumentError(
          absl::StrCat(files.name, " is ", LanguageName(files.language), ", so its target is ",
                       is_cuda ? "cuda" : "cpu", ", and not ", TargetText(target_)));
    }
    HONE_ASSIGN_OR_RETURN(TokenStream own, TokenStream::CreateWithin({files.text, files.name},
                                                                     kernel.template_statements));
    TokenStream given = std::exchange(tokens_, std::move(own));
    if (is_cuda) rules_.most_shared_bytes = int64_t{1024} * GpuOf(target_).block_shared_kib;
    HONE_RETURN_IF_ERROR(ParseStatements());
    if (is_cuda && (rules_.grid.numbers.empty() || rules_.block.numbers.empty())) {
      return absl::InvalidArgumentError(
          absl::StrCat(files.name,
                       " does not say how to launch its kernel; it needs lines like\n"
                       "  #pragma hone grid ceil_div(N, THREADS)\n  #pragma hone block THREADS"));
    }
    tokens_ = std::move(given);
    counted_ = 0;
    line_ = 1;
    changes_knobs_ = true;
    return absl::OkStatus();
  }

  absl::Status ParseLaunch(int line) {
    const Token word = tokens_.Next();
    if (changes_knobs_ || (word.text != "grid" && word.text != "block" && word.text != "shared")) {
      return ErrorAt(word,
                     "a kernel of your own has no steps to choose: its schedule has only 'knob' "
                     "and 'require'");
    }
    if (target_.device != Device::kCuda) return ErrorAt(word, "only a CUDA kernel has a launch");
    LaunchRule& rule = word.text == "grid"    ? rules_.grid
                       : word.text == "block" ? rules_.block
                                              : rules_.shared;
    if (!rule.numbers.empty())
      return ErrorAt(word, absl::StrCat("this is also given on line ", rule.line));
    rule.line = line;
    do {
      HONE_ASSIGN_OR_RETURN(rule.numbers.emplace_back(), ParseFormula());
    } while (rule.numbers.size() < (word.text == "shared" ? 1 : 3) && tokens_.Accept(","));
    return absl::OkStatus();
  }

  absl::Status ParseStatements() {
    while (tokens_.Peek().kind != Token::Kind::kEnd) {
      if (EndsStatement(tokens_.Peek())) {
        tokens_.Next();
      } else if (tokens_.Peek(1).text == ":" && !workload_.user_kernel) {
        HONE_ASSIGN_OR_RETURN(stage_, ParseStage());
        Stages().try_emplace(stage_);
        tokens_.Next();
      } else {
        HONE_RETURN_IF_ERROR(ParseStatement());
        if (!EndsStatement(tokens_.Peek())) return tokens_.Expected("';' or the end of the line");
      }
    }
    return absl::OkStatus();
  }

  void NameTensors() {
    for (TensorId id = 0; id < workload_.tensors.size(); ++id) {
      tensors_[workload_.tensors[id].name] = id;
    }
  }

  absl::Status ErrorAt(const Token& token, const std::string& message) const {
    return tokens_.source().ErrorAt(token.offset, message);
  }

  absl::Status Unknown(const Token& token, const std::string& what,
                       std::span<const std::string> known) const {
    return ErrorAt(token,
                   what + " '" + std::string(token.text) + "'" + SuggestName(token.text, known));
  }

  // Returns the line of the next token. Counting on from the last answer keeps parsing linear.
  int Line() {
    const size_t offset = tokens_.Peek().offset;
    line_ += Source{tokens_.source().text.substr(counted_)}.LineAt(offset - counted_) - 1;
    counted_ = offset;
    return line_;
  }

  absl::Status ParseStatement() {
    const int line = Line();
    if (tokens_.Accept("version")) {
      if (tokens_.Accept(absl::StrCat(kScheduleVersion))) return absl::OkStatus();
      return ErrorAt(tokens_.Peek(), absl::StrCat("this release reads schedules of version ",
                                                  kScheduleVersion, " only"));
    }
    if (tokens_.Accept("require")) {
      HONE_ASSIGN_OR_RETURN(Formula condition, ParseFormula());
      rules_.requirements.push_back({std::move(condition), line});
      return absl::OkStatus();
    }
    if (workload_.user_kernel && tokens_.Peek().text != "knob") return ParseLaunch(line);
    if (tokens_.Peek().text == "rewrite") return ParseRewrite();
    if (tokens_.Peek().text == "bucket") return ParseBucket();
    if (!tokens_.Accept("knob")) return ParseStep(line);
    do {
      HONE_RETURN_IF_ERROR(ParseKnob());
    } while (tokens_.Accept(","));
    return absl::OkStatus();
  }

  std::map<TensorId, std::vector<StepRule>>& Stages() {
    return rules_.buckets.empty() ? rules_.stages : rules_.buckets.back().stages;
  }

  // Parses `bucket SIZE <= N`. The stages that follow it are the bucket's.
  absl::Status ParseBucket() {
    const Token start = tokens_.Next();
    HONE_ASSIGN_OR_RETURN(const Token name, tokens_.Expect(Token::Kind::kName, "a size"));
    const auto found = std::ranges::find(workload_.sizes, name.text, &Size::name);
    if (found == workload_.sizes.end()) return Unknown(name, "the workload has no size", {});
    const auto size = static_cast<int>(found - workload_.sizes.begin());
    if (!rules_.rewrites.empty() || !workload_.WithRole(Role::kConst).empty()) {
      return ErrorAt(start,
                     "buckets need a workload with no const, and a schedule with no rewrite");
    }
    if (!rules_.buckets.empty() && rules_.buckets.back().size != size) {
      return ErrorAt(name, "all buckets must cut the same size");
    }
    HONE_RETURN_IF_ERROR(tokens_.Expect("<="));
    const Token number = tokens_.Peek();
    HONE_ASSIGN_OR_RETURN(const int64_t most, ParseConstant("a bucket cannot depend on a knob"));
    const int64_t first = rules_.buckets.empty() ? found->low : rules_.buckets.back().most + 1;
    const int64_t last = std::min(found->low + kBucketsReach, found->high - 1);
    if (most < first || most > last) {
      return ErrorAt(number, absl::StrCat("this bucket must end within ", first, "..", last));
    }
    rules_.buckets.push_back({size, most});
    stage_ = kNoStage;
    return absl::OkStatus();
  }

  // Parses `rewrite STAGE as NAME by N, N...`. What follows it names the variant's stages.
  absl::Status ParseRewrite() {
    const Token start = tokens_.Next();
    if (stage_ != kNoStage || !rules_.buckets.empty())
      return ErrorAt(start, "a rewrite belongs before any stage's heading");
    if (rules_.rewrites.size() == kMaxRewrites) {
      return ErrorAt(start, absl::StrCat("a schedule has at most ", kMaxRewrites, " rewrites"));
    }
    RewriteStep step;
    HONE_ASSIGN_OR_RETURN(step.stage, ParseStage());
    HONE_RETURN_IF_ERROR(tokens_.Expect("as"));
    HONE_ASSIGN_OR_RETURN(const Token name, tokens_.Expect(Token::Kind::kName, "a rewrite"));
    step.name = name.text;
    if (const std::vector<std::string> known = RewriteNames();
        std::ranges::count(known, step.name) == 0) {
      return Unknown(name, "unknown rewrite", known);
    }
    for (bool more = tokens_.Accept("by"); more; more = tokens_.Accept(",")) {
      HONE_ASSIGN_OR_RETURN(step.numbers.emplace_back(),
                            ParseConstant("a rewrite's numbers cannot depend on a knob"));
    }
    absl::StatusOr<Workload> variant = ApplyRewrites(workload_, {&step, 1});
    const absl::Status status = variant.ok() ? CheckLevel({&step, 1}, target_) : variant.status();
    if (!status.ok()) return ErrorAt(name, std::string(status.message()));
    workload_ = *std::move(variant);
    NameTensors();
    rules_.rewrites.push_back(std::move(step));
    return absl::OkStatus();
  }

  // Returns whether the expression ahead is `a if b else c`, as opposed to a number that is
  // followed by its step's `if`.
  bool AtConditional() const {
    int depth = 0;
    int conditions = 0;
    for (size_t ahead = 0; !EndsStatement(tokens_.Peek(ahead)); ++ahead) {
      const std::string_view text = tokens_.Peek(ahead).text;
      if (text == "(" || text == "[") ++depth;
      if (text == ")" || text == "]") --depth;
      if (depth > 0) continue;
      if (text == "else") return true;
      if (depth < 0 || text == "," || (text == "if" && ++conditions > 1)) break;
    }
    return false;
  }

  absl::StatusOr<Formula> ParseFormula() {
    HONE_ASSIGN_OR_RETURN(
        const Syntax syntax,
        ParseExpression(tokens_, AtConditional() ? Binding::kConditional : Binding::kOr));
    return Formula::FromSyntax(
        syntax, tokens_.source(), [this](const Token& name) -> absl::StatusOr<Formula> {
          const auto found = numbers_.find(std::string(name.text));
          if (found != numbers_.end()) return found->second;
          return Unknown(name, "there is no knob or integer parameter", KeysOf(numbers_));
        });
  }

  absl::StatusOr<int64_t> ParseConstant(
      const char* if_knob = "a knob's values cannot depend on another knob; use 'require'") {
    const Token start = tokens_.Peek();
    HONE_ASSIGN_OR_RETURN(const Formula formula, ParseFormula());
    if (!formula.Knobs().empty()) return ErrorAt(start, if_knob);
    if (const std::optional<int64_t> value = formula.Evaluate({})) return *value;
    return ErrorAt(start, "this divides by zero or does not fit in 64 bits");
  }

  // Parses a number, a range, or a list of those, and returns the values in the order written.
  absl::StatusOr<std::vector<int64_t>> ParseValues() {
    std::vector<int64_t> values;
    const bool list = tokens_.Accept("[");
    do {
      if (!values.empty() && tokens_.Peek().text == "]") break;
      const Token start = tokens_.Peek();
      HONE_ASSIGN_OR_RETURN(const int64_t first, ParseConstant());
      HONE_ASSIGN_OR_RETURN(const int64_t last, tokens_.Accept("..") ? ParseConstant() : first);
      if (last < first) return ErrorAt(start, absl::StrCat(first, "..", last, " has no values"));
      if (__int128{last} - first + values.size() >= kMaxKnobValues) {
        return ErrorAt(start, absl::StrCat("a knob has at most ", kMaxKnobValues, " values"));
      }
      for (int64_t i = 0; i <= last - first; ++i) values.push_back(first + i);
      values_in_all_ += last - first + 1;
      if (values_in_all_ > kMaxValuesInAll) {
        return ErrorAt(
            start, absl::StrCat("all knobs together have at most ", kMaxValuesInAll, " values"));
      }
    } while (list && tokens_.Accept(","));
    if (list) HONE_RETURN_IF_ERROR(tokens_.Expect("]"));
    return values;
  }

  // Returns the position in `knobs_` for a knob that is being declared.
  absl::StatusOr<int> PositionOfKnob(const Token& name) const {
    const auto old = numbers_.find(std::string(name.text));
    const bool exists = old != numbers_.end() && !old->second.Knobs().empty();
    if (changes_knobs_ && exists) return old->second.Knobs().front();
    if (changes_knobs_) return Unknown(name, "the kernel has no knob", KeysOf(numbers_));
    if (exists) return ErrorAt(name, "there is already a knob '" + old->first + "'");
    if (workload_.user_kernel &&
        std::ranges::count(workload_.params, name.text, &Param::name) > 0) {
      return ErrorAt(name, "a knob and a parameter are both macros, so they need different names");
    }
    return static_cast<int>(knobs_.size());
  }

  absl::Status ParseKnob() {
    HONE_ASSIGN_OR_RETURN(const Token name, tokens_.Expect(Token::Kind::kName, "a knob's name"));
    Knob knob{std::string(name.text)};
    if (IsReservedWord(name.text)) return ErrorAt(name, "'" + knob.name + "' cannot name a knob");
    HONE_ASSIGN_OR_RETURN(const int position, PositionOfKnob(name));
    HONE_RETURN_IF_ERROR(tokens_.Expect("="));
    const Token start = tokens_.Peek();
    HONE_ASSIGN_OR_RETURN(knob.values, ParseValues());
    knob.initial = knob.values.front();
    if (knob.values.size() == 1 && tokens_.Accept("in")) {
      HONE_ASSIGN_OR_RETURN(knob.values, ParseValues());
    }
    std::ranges::sort(knob.values);
    knob.values.erase(std::unique(knob.values.begin(), knob.values.end()), knob.values.end());
    if (!std::ranges::binary_search(knob.values, knob.initial)) {
      return ErrorAt(start, absl::StrCat("'", knob.name, "' starts at ", knob.initial,
                                         ", which is not among its values"));
    }
    numbers_[knob.name] = Formula::OfKnob(position);
    knobs_.resize(std::max<size_t>(knobs_.size(), position + 1));
    knobs_[position] = std::move(knob);
    return absl::OkStatus();
  }

  absl::StatusOr<TensorId> ParseTensor(const std::string& what) {
    HONE_ASSIGN_OR_RETURN(const Token name, tokens_.Expect(Token::Kind::kName, "a " + what));
    const auto found = tensors_.find(std::string(name.text));
    if (found != tensors_.end()) return found->second;
    return Unknown(name, "the workload has no " + what, KeysOf(tensors_));
  }

  absl::StatusOr<TensorId> ParseStage() {
    const Token name = tokens_.Peek();
    HONE_ASSIGN_OR_RETURN(const TensorId id, ParseTensor("stage"));
    if (workload_.tensors[id].stage) return id;
    return ErrorAt(name,
                   "'" + std::string(name.text) + "' is given, not computed, so it has no loops");
  }

  // Parses the number in `i.1` or `X@2`.
  absl::StatusOr<int> ParseOrdinal(int least) {
    const Token& token = tokens_.Peek();
    const std::string digits(token.text.substr(StartsWithDot(token) ? 1 : 0));
    int value = 0;
    if (!absl::SimpleAtoi(digits, &value) || value < least || value > kMaxOrdinal) {
      return tokens_.Expected(absl::StrCat("a number from ", least, " to ", kMaxOrdinal));
    }
    tokens_.Next();
    return value;
  }

  absl::Status ParseLoop(Step& step) {
    LoopRef& loop = step.loops.emplace_back(LoopRef{.stage = stage_});
    if (tokens_.Peek(1).text == "." && tokens_.Peek(2).kind == Token::Kind::kName) {
      HONE_ASSIGN_OR_RETURN(loop.stage, ParseStage());
      tokens_.Next();
    }
    HONE_ASSIGN_OR_RETURN(const Token name, tokens_.Expect(Token::Kind::kName, "a loop"));
    const Tensor& owner = workload_.tensors[loop.stage];
    const std::vector<Axis>& axes = owner.stage->axes;
    const auto found = std::ranges::find(axes, name.text, &Axis::name);
    if (found == axes.end()) {
      std::vector<std::string> names(axes.size());
      std::ranges::transform(axes, names.begin(), &Axis::name);
      return Unknown(name, "'" + owner.name + "' has no axis", names);
    }
    loop.axis = static_cast<int>(found - axes.begin());
    if (!StartsWithDot(tokens_.Peek())) return absl::OkStatus();
    if (step.verb == Verb::kFuse || step.verb == Verb::kSplit) {
      return ErrorAt(name, "'" + std::string(VerbName(step.verb)) +
                               "' takes whole axes; to make several parts, write 'split " +
                               found->name + " by 64, 8'");
    }
    tokens_.Accept(".");
    HONE_ASSIGN_OR_RETURN(loop.part, ParseOrdinal(0));
    return absl::OkStatus();
  }

  // Parses one loop or more, up to the step's end or to `keyword`.
  absl::Status ParseLoops(Step& step, std::string_view keyword) {
    const auto at_keyword = [&] {
      return tokens_.Peek().text == keyword && !StartsWithDot(tokens_.Peek(1));
    };
    do {
      HONE_RETURN_IF_ERROR(ParseLoop(step));
    } while (!EndsStep(tokens_.Peek()) && !at_keyword());
    return absl::OkStatus();
  }

  absl::Status ParseNumbers(StepRule& rule) {
    HONE_RETURN_IF_ERROR(tokens_.Expect("by"));
    do {
      HONE_ASSIGN_OR_RETURN(rule.numbers.emplace_back(), ParseFormula());
    } while (rule.step.verb == Verb::kSplit && tokens_.Accept(","));
    return absl::OkStatus();
  }

  absl::Status ParseRead(Step& step) {
    HONE_ASSIGN_OR_RETURN(step.read.tensor, ParseTensor("tensor"));
    if (tokens_.Accept("@")) {
      HONE_ASSIGN_OR_RETURN(const int ordinal, ParseOrdinal(1));
      step.read.occurrence = ordinal - 1;
    }
    return absl::OkStatus();
  }

  absl::Status ParsePack(Step& step) {
    HONE_RETURN_IF_ERROR(ParseRead(step));
    if (tokens_.Accept("as")) {
      step.type = TypeNamed(tokens_.Peek().text);
      if (!step.type) return tokens_.Expected("a type, such as f32");
      tokens_.Next();
    }
    step.once = tokens_.Accept("once");
    if (step.once && tokens_.Accept("across")) {
      HONE_RETURN_IF_ERROR(ParseLoop(step));
      step.across = std::exchange(step.loops, {})[0];
    }
    if (step.once) return absl::OkStatus();
    if (!tokens_.Accept("at")) return tokens_.Expected("'at' or 'once'");
    if (!StartsWithDot(tokens_.Peek(1)) && tokens_.Accept("root")) return absl::OkStatus();
    return ParseLoop(step);
  }

  absl::Status ParseOperands(StepRule& rule) {
    Step& step = rule.step;
    switch (step.verb) {
      case Verb::kRoot:
      case Verb::kInline:
      case Verb::kScatter:
        return absl::OkStatus();
      case Verb::kEpilogue: {
        HONE_RETURN_IF_ERROR(tokens_.Expect("of"));
        HONE_ASSIGN_OR_RETURN(step.stage, ParseStage());
        return absl::OkStatus();
      }
      case Verb::kAt:
      case Verb::kVector:
        return ParseLoop(step);
      case Verb::kFuse:
        HONE_RETURN_IF_ERROR(ParseLoops(step, "into"));
        HONE_RETURN_IF_ERROR(tokens_.Expect("into"));
        return ParseLoop(step);
      case Verb::kSplit:
      case Verb::kChains:
        HONE_RETURN_IF_ERROR(ParseLoop(step));
        return ParseNumbers(rule);
      case Verb::kParallel:
      case Verb::kUnroll:
        HONE_RETURN_IF_ERROR(ParseLoops(step, "by"));
        return EndsStep(tokens_.Peek()) ? absl::OkStatus() : ParseNumbers(rule);
      case Verb::kInstruction: {
        HONE_ASSIGN_OR_RETURN(const Token name,
                              tokens_.Expect(Token::Kind::kName, "an instruction"));
        step.name = name.text;
        return absl::OkStatus();
      }
      case Verb::kPack:
        return ParsePack(step);
      case Verb::kPrefetch:
        HONE_RETURN_IF_ERROR(ParseRead(step));
        HONE_RETURN_IF_ERROR(tokens_.Expect("at"));
        HONE_RETURN_IF_ERROR(ParseLoop(step));
        return ParseNumbers(rule);
      case Verb::kOrder:
      case Verb::kPeel:
      case Verb::kRegisters:
      case Verb::kBlocks:
      case Verb::kWarps:
      case Verb::kThreads:
        return ParseLoops(step, {});
    }
    HONE_UNREACHABLE();
  }

  absl::Status ParseStep(int line) {
    HONE_ASSIGN_OR_RETURN(const Token word, tokens_.Expect(Token::Kind::kName, "a step"));
    const std::span<const std::string_view> verbs = VerbNames();
    const auto found = std::ranges::find(verbs, word.text);
    if (found == verbs.end()) {
      std::vector<std::string> known = {"bucket", "knob", "require", "rewrite", "version"};
      known.insert(known.end(), verbs.begin(), verbs.end());
      return Unknown(word, "unknown step", known);
    }
    if (stage_ == kNoStage) {
      return ErrorAt(word, "a step belongs under a stage's heading, such as '" +
                               workload_.tensors.back().name + ":'");
    }
    StepRule rule{{.verb = static_cast<Verb>(found - verbs.begin()), .line = line}};
    HONE_RETURN_IF_ERROR(ParseOperands(rule));
    if (tokens_.Accept("if")) {
      HONE_ASSIGN_OR_RETURN(rule.condition, ParseFormula());
    }
    Stages()[stage_].push_back(std::move(rule));
    return absl::OkStatus();
  }

  TokenStream tokens_;
  Workload workload_;  // This is the variant that the rewrites so far have made.
  const Target& target_;
  Names<TensorId> tensors_;
  // Among these names, a knob hides a parameter, and a parameter hides one of the target's sizes.
  Names<Formula> numbers_;
  std::vector<Knob> knobs_;
  TemplateRules rules_;
  TensorId stage_ = kNoStage;
  bool changes_knobs_ = false;
  size_t values_in_all_ = 0;
  size_t counted_ = 0;
  int line_ = 1;
};

}  // namespace

absl::StatusOr<Template> Template::Parse(std::string_view text, const Workload& workload,
                                         const Target& target, std::string_view file_name) {
  HONE_ASSIGN_OR_RETURN(TokenStream tokens, TokenStream::Create({text, file_name}));
  HONE_ASSIGN_OR_RETURN(auto parsed, Parser(std::move(tokens), workload, target).Parse());
  return Template(std::move(parsed.first),
                  std::make_shared<const TemplateRules>(std::move(parsed.second)));
}

}  // namespace hone
